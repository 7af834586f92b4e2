"""MCPB's `user_config` as a JSON Schema. An MCP server's own package declares its settings the same way."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from plugbridge.packages import templates
from plugbridge.packages.format import BadPackage

# The `format` of a setting that is a path, as pydantic spells it.
FILE, DIRECTORY = "file-path", "directory-path"
# In place of `default`, for one that is relative to the package or names its folder. `add` must not take
# that for a path of the operator's, and grant it.
OWN_DEFAULT = "x-plugbridge-default"

_FORMATS = {"file": FILE, "directory": DIRECTORY}
_NAME = re.compile(r"[\w.-]{1,128}")
_VARIABLE = re.compile(r"(?P<dollar>\$?)\$\{(?P<name>[^{}]*)\}")
_MEANINGS = {
    "__dirname": templates.PACKAGE,
    "HOME": templates.HOME,
    "DESKTOP": f"{templates.HOME}/Desktop",
    "DOCUMENTS": f"{templates.HOME}/Documents",
    "DOWNLOADS": f"{templates.HOME}/Downloads",
    "pathSeparator": "/",
    "/": "/",
}


class _Option(Struct, frozen=True, kw_only=True):
    type: Literal["string", "number", "boolean", "directory", "file"]
    title: str = ""
    description: str = ""
    required: bool = False
    default: str | int | float | bool | list[str] | None = None
    multiple: bool = False
    sensitive: bool = False
    min: int | float | None = None
    max: int | float | None = None


def settings_schema(user_config: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if there are no settings. Raises BadPackage."""
    options = {name: _option(name, each) for name, each in user_config.items()}
    if not options:
        return None
    return {
        "type": "object",
        "properties": {name: _property(each) for name, each in options.items()},
        # As in MCPB's reference code, a required setting's default is only a suggestion.
        "required": [name for name, each in options.items() if each.required],
        "additionalProperties": False,
    }


def as_template(text: str) -> str:
    """With our placeholders for MCPB's variables. Raises BadPackage."""

    def ours(match: re.Match[str]) -> str:
        name = match["name"]
        if match["dollar"]:
            raise BadPackage(f"has a $ just before ${{{name}}}, which plugbridge cannot pass on")
        if name.startswith("user_config."):
            return f"${{{templates.SETTING}{name.removeprefix('user_config.')}}}"
        if name not in _MEANINGS:
            raise BadPackage(f"uses ${{{name}}}, which is not one of MCPB's variables")
        return _MEANINGS[name]

    return _VARIABLE.sub(ours, text)


def _option(name: str, table: Any) -> _Option:
    if not _NAME.fullmatch(name):
        raise BadPackage(f'has the setting {name!r}; a name is letters, digits, "_", "." and "-"')
    try:
        return msgspec.convert(table, _Option)
    except msgspec.ValidationError as error:
        raise BadPackage(f"has the setting {name}, which is not valid: {error}") from None


def _property(option: _Option) -> dict[str, Any]:
    is_path = option.type in _FORMATS
    one: dict[str, Any] = {"type": "string" if is_path else option.type}
    if is_path:
        one["format"] = _FORMATS[option.type]
    if one["type"] == "string" and (option.required or is_path):
        one["minLength"] = 1
    if option.type == "number":
        limits = {"minimum": option.min, "maximum": option.max}
        one |= {key: limit for key, limit in limits.items() if limit is not None}
    schema: dict[str, Any] = {"type": "array", "items": one} if option.multiple else one
    if option.multiple and option.required:
        schema["minItems"] = 1
    texts = {"title": option.title, "description": option.description or option.title}
    schema |= {key: text for key, text in texts.items() if text}
    # A path is shown in its grant. What is secret is in the file.
    if option.sensitive and not is_path:
        schema["writeOnly"] = True
    return schema | _default(option)


def _default(option: _Option) -> dict[str, Any]:
    is_path = option.type in _FORMATS
    if option.default is None:
        return {}
    given: list[Any] = option.default if isinstance(option.default, list) else [option.default]
    if is_path or option.multiple:
        given = [each for each in given if each != ""]
    if not given:
        return {}
    if not all(isinstance(each, str) for each in given):
        return {} if is_path else {"default": given if option.multiple else option.default}
    items = [as_template(each) for each in given]
    shown = [re.sub(rf"^{re.escape(templates.HOME)}(/|$)", "~/", each) for each in items]
    is_relative = is_path and not all(each.startswith(("/", "~/")) for each in shown)
    key, items = (OWN_DEFAULT, items) if is_relative or "${" in "".join(shown) else ("default", shown)
    return {key: items if option.multiple else items[0]}
