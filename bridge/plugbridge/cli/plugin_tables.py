"""What `list` and `status` print of each plugin's package and sandbox."""

from collections.abc import Iterator
from typing import Any

from plugbridge.cli.tables import print_table

VERBS = {"read": "read", "write": "read and write", "network": "connect to"}
ANY_HOST = "any host, including this machine's own services"


def print_packages(plugins: list[dict[str, Any]]) -> None:
    """Prints nothing unless some plugin has one. An older bridge does not send the key."""
    packages = {each["id"]: each["package"] for each in plugins if each.get("package")}
    print_table(
        ("PLUGIN", "PACKAGE", "VERSION", "SHA256"),
        [(id, each["name"], each["version"], each["sha256"]) for id, each in packages.items()],
    )


def print_sandboxes(plugins: list[dict[str, Any]]) -> None:
    """Prints nothing unless some plugin has a sandbox. An older bridge sends neither key."""
    if not any(each.get("sandboxed") for each in plugins):
        return
    rows = [(each["id"], *row) for each in plugins if each["sandboxed"] is not None for row in _rows(each)]
    print_table(("PLUGIN", "SANDBOX", "MAY", "WHAT"), rows)
    print_table(
        ("PLUGIN", "REFUSED HOST"),
        [(each["id"], host) for each in plugins if each["sandbox"] for host in each["sandbox"]["refused"]],
    )


def _rows(plugin: dict[str, Any]) -> list[tuple[str, str, str]]:
    if not plugin["sandboxed"]:
        return [("none", "reach", "all that the bridge's user can")]
    if plugin["sandbox"] is None:
        return [("yes", "", "(shown only to operators)")]
    grants = list(_grants(plugin["sandbox"])) or [("reach", "only its own code and data folder")]
    return [("yes", *each) for each in grants]


def _grants(sandbox: dict[str, Any]) -> Iterator[tuple[str, str]]:
    hosts = sandbox["network"] or []
    if hosts is True:
        hosts = [ANY_HOST]
    for key, values in (("read", sandbox["read"]), ("write", sandbox["write"]), ("network", hosts)):
        yield from ((VERBS[key], each) for each in values)
    for folder in sandbox["frozen"]:
        yield (
            "not add files to",
            f"{folder} (it holds configuration, secrets or code; grant a folder within it)",
        )
    for path in sandbox["read_only"]:
        yield "only read", f"{path} (the bridge or a plugin runs or trusts it)"
    for each in sandbox["implied"]:
        yield VERBS[each["grant"]], f"{each['value']} ({each['reason']})"
    for host in sandbox["install_network"]:
        yield VERBS["network"], f"{host} (only to install it)"
