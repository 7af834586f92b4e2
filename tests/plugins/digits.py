"""Tools that show which digits they were given."""

from decimal import Decimal

from plugbridge_kit import Plugin

plugin = Plugin("digits")


@plugin.tool
def pay(amount: Decimal) -> str:
    return str(amount)


if __name__ == "__main__":
    plugin.run()
