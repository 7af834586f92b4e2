"""The kinds of plugin. Each module holds one kind's keys, and says how it is launched and reached."""

from collections.abc import Collection

from plugbridge.config.fields import KeyRuleError
from plugbridge.config.plugins import LaunchedPlugin, PluginConfig
from plugbridge.config.reader import unknown_key

from .address import RemotePlugin
from .command import CommandPlugin
from .grpc import GrpcService
from .mcp import McpPlugin
from .openapi import RestService
from .package import PackagePlugin
from .python import ScriptPlugin

# By the key that says where the plugin is. A plugin has exactly one of them.
PLUGIN_TYPES: dict[str, type[PluginConfig]] = {
    "python": ScriptPlugin,
    "command": CommandPlugin,
    "address": RemotePlugin,
    "grpc": GrpcService,
    "mcp": McpPlugin,
    "openapi": RestService,
    "package": PackagePlugin,
}
# The fields that the bridge sets itself.
NOT_KEYS = "debug", "name_length", "obstacle", "response_limit", "stated"

_INSTEAD_OF_SETTINGS = {
    "address": "the bridge does not start this plugin, so set PLUGBRIDGE_SETTINGS where it is started",
    "grpc": "give a gRPC service its values in fixed or metadata",
    "openapi": "give a REST service its values in fixed or headers",
    "mcp": "give an MCP server its values in env or its arguments or, at a URL, in headers",
}
_ADAPTERS = {GrpcService: 'grpc = "host:port"', RestService: 'openapi = "openapi.yaml"'}


def choose_type(keys: Collection[str]) -> type[PluginConfig]:
    """The type of a plugin whose table has these keys."""
    fields = (key for kind in PLUGIN_TYPES.values() for key in kind.__struct_fields__)
    known = dict.fromkeys(key for key in fields if key not in NOT_KEYS)
    for key in keys:
        if key not in known:
            raise KeyRuleError(key, unknown_key(key, known))
    locations = [key for key in PLUGIN_TYPES if key in keys]
    if not locations:
        raise ValueError(
            'says nothing of where the plugin is; add one of python = "plugin.py", '
            'command = ["./plugin"], address = "127.0.0.1:50051" and, for an ordinary gRPC service, grpc; '
            "for a REST service, openapi; or, for an MCP server, mcp"
        )
    if len(locations) > 1:
        raise KeyRuleError(
            locations[-1], f"a plugin has only one of {' and '.join(locations)}; remove the rest"
        )
    kind = PLUGIN_TYPES[locations[0]]
    for key in keys:
        if key not in kind.__struct_fields__:
            raise KeyRuleError(key, _misplaced(key, locations[0]))
    return kind


def _misplaced(key: str, location: str) -> str:
    if key == "settings":
        fix = _INSTEAD_OF_SETTINGS.get(location, "remove the table")
        return f"applies only beside python, command or package; {fix}"
    if key in LaunchedPlugin.__struct_fields__:
        return (
            "applies only to a plugin that the bridge launches, and this one has an address; "
            "remove the key, or use python or command"
        )
    if key == "tls":
        return "applies only to a plugin with an address, or to grpc or openapi; remove the key"
    if key == "headers":
        return 'applies only beside mcp = "https://..." or openapi; remove the key, or use one of those'
    if key in McpPlugin.__struct_fields__:
        return 'applies only beside mcp = "https://..." or mcp = ["command"]; remove the key, or use that'
    places = [text for kind, text in _ADAPTERS.items() if key in kind.__struct_fields__]
    return f"applies only beside {' or '.join(places)}; remove the key, or use that"
