"""What `list` and `status` print of the packages that plugins run from."""

from typing import Any

from plugbridge.cli.tables import print_table


def print_packages(plugins: list[dict[str, Any]]) -> None:
    """Prints nothing unless some plugin has one. An older bridge does not send the key."""
    packages = {each["id"]: each["package"] for each in plugins if each.get("package")}
    print_table(
        ("PLUGIN", "PACKAGE", "VERSION", "SHA256"),
        [(id, each["name"], each["version"], each["sha256"]) for id, each in packages.items()],
    )
