"""The keys of an entry that give a package the credentials that it needs."""

from typing import Any

from plugbridge.packages.format import NeededCredential, Package


def needed_by(package: Package | None) -> list[NeededCredential]:
    """Only an MCP server takes one in a variable."""
    if package is None:
        return []
    if package.protocol == "mcp":
        return list(package.credentials)
    return [NeededCredential(name=each.name) for each in package.credentials]


def is_granted(entry: dict[str, Any], credential: NeededCredential) -> bool:
    if credential.variable:
        return bool(entry.get("env", {}).get(credential.variable) == _placeholder(credential))
    return credential.name in entry.get("credentials", [])


def grant(entry: dict[str, Any], credential: NeededCredential) -> None:
    """A variable that the operator has set stays theirs."""
    if not credential.variable:
        entry["credentials"] = list(dict.fromkeys([*entry.get("credentials", []), credential.name]))
    elif credential.variable not in entry.get("env", {}):
        entry.setdefault("env", {})[credential.variable] = _placeholder(credential)
        entry["instance_per"] = "user"  # A process has one user's variables.


def revoke(entry: dict[str, Any], credential: NeededCredential) -> None:
    if not is_granted(entry, credential):
        return
    key = "env" if credential.variable else "credentials"
    if credential.variable:
        del entry[key][credential.variable]
    else:
        entry[key].remove(credential.name)
    if not entry[key]:
        del entry[key]


def users_of(name: str, plugins: dict[str, Any]) -> list[str]:
    """The ids of those that are given it, as the file spells them."""
    return [
        id
        for id, entry in plugins.items()
        if isinstance(entry, dict)
        and (name in entry.get("credentials", []) or f"${{credential:{name}}}" in repr(entry))
    ]


def _placeholder(credential: NeededCredential) -> str:
    return f"${{credential:{credential.name}}}"
