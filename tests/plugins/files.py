"""Templates whose handlers use their variables as paths, with no check of their own."""

from pathlib import Path

from plugbridge_kit import Plugin

plugin = Plugin("files")
PUBLIC = Path("public")


def beside(typed: str) -> list[str]:
    return [each.name for each in (PUBLIC / typed).iterdir()]


@plugin.resource("files/{name}", complete={"name": beside})
def file(name: str) -> str:
    return (PUBLIC / name).read_text()


@plugin.resource("folders/{folder}/{name}", complete={"name": ["a.txt"]})
def file_in(folder: str, name: str) -> str:
    return (PUBLIC / folder / name).read_text()


@plugin.resource("{+anything}", unchecked_variables=["anything"])
def anything(anything: str) -> str:
    return anything


if __name__ == "__main__":
    plugin.run()
