"""What the bridge's own tools have in common."""

from typing import Any, NamedTuple

from plugbridge.catalog.targets import SchemaTexts, compile_tool_schemas, tool_target
from plugbridge.config import Limits, PluginConfig
from plugbridge.core import jsontext
from plugbridge.core.call import Handler
from plugbridge.core.manifest import ToolManifest
from plugbridge.core.target import Target

# Stands for the plugin in records. No plugin can have this id.
BRIDGE = "(bridge)"


class OwnTool(NamedTuple):
    target: Target
    run: Handler


def define(
    name: str,
    description: str,
    properties: dict[str, Any],
    required: list[str],
    hints: dict[str, bool],
    run: Handler,
) -> OwnTool:
    """Its schema is published, and its arguments are checked, as a plugin's would be."""
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    manifest = ToolManifest(
        name=name, description=description, input_schema_json=jsontext.dumps(schema), hints=hints
    )
    limits = Limits()
    texts = SchemaTexts(manifest.input_schema_json, "", "portable", limits.json_depth)
    target = tool_target(
        BRIDGE, PluginConfig(prefix=False), limits, manifest, lambda: compile_tool_schemas(texts)
    )
    return OwnTool(target, run)
