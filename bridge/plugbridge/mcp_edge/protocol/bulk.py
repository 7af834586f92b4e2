"""Carries bulky JSON past the SDK, which would parse and copy it several times on the event loop.

On the way in, a call's bulky arguments become one string. On the way out, a bulky value is a string
until the SDK has written the message, and is then put back.
Numbers whose digits a float would change go the same way, since the SDK would round them.
"""

import base64
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
import pydantic_core
from msgspec import Raw

from plugbridge.core import jsontext
from plugbridge.core.jsontext import Json
from plugbridge.schemas import mentions_headers

# Marks what this process has packed. Nobody else knows it, so neither a client nor a plugin can forge that.
_SECRET = os.urandom(16).hex()
_SECRET_BYTES = _SECRET.encode()
_PACKED_VALUE = re.compile(rb'\{\s*"%s":\s*"([^"]*)"\s*\}' % _SECRET_BYTES)
# A `_meta` is packed as one member of itself, since the SDK adds others to it.
_MEMBERS = f"{_SECRET}-members"
_PACKED_MEMBERS = re.compile(rb'"%s":\s*"([^"]*)"' % _MEMBERS.encode())
# The argument that holds the text of them all. Sealed state is bound to the arguments, so it is no secret.
_ARGUMENTS = "plugbridge/argumentsJson"

_END_BYTES = 512
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[ !#-\[\]-~]{1,128}")'
_OTHER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"'
_LEADING_ID = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{\s*(?:" + _OTHER + rb"\s*,\s*)*" + _ID + rb"\s*[,}]")
_TRAILING_ID = re.compile(_ID + rb"(?:\s*,\s*" + _OTHER + rb")*\s*\}\s*\Z")

_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode

InputSchema = Callable[[str], dict[str, Any] | None]


class _Params(msgspec.Struct):
    arguments: dict[str, Raw]


class _Call(msgspec.Struct):
    params: _Params


_decode_call = msgspec.json.Decoder(_Call).decode


class TooManyValues(Exception):
    def __init__(self) -> None:
        super().__init__(
            f"The message has over {jsontext.MAX_PARSED_VALUES:,} values outside a tool's valid arguments."
        )


def parse(message: bytes, input_schema: InputSchema) -> Any:
    """Raises TooManyValues, or ValueError for text that is not JSON."""
    # PowerShell begins what it sends with a byte order mark.
    message = message.removeprefix(b"\xef\xbb\xbf")
    if len(message) > jsontext.BULKY_BYTES and not _is_mostly_strings(message):
        message = _pack_arguments(message, input_schema)
    value = pydantic_core.from_json(message)
    if type(value) is dict and value.get("method") == "tools/call" and type(value.get("params")) is dict:
        _keep_digits(value["params"], message)
    return value


def find_id(message: bytes) -> Any:
    """The id of a message that cannot be parsed, or None. Clients write it before or after the params."""
    found = _LEADING_ID.match(message[:_END_BYTES]) or _TRAILING_ID.search(message[-_END_BYTES:])
    try:
        return jsontext.decode(found[1]) if found else None
    except ValueError:
        return None


def _keep_digits(params: dict[str, Any], message: bytes) -> None:
    """Adds the text of the arguments to a call's params, if parsing has changed a number in them."""
    arguments = params.get("arguments")
    if _SECRET in params or type(arguments) is not dict or not jsontext.holds(arguments, float):
        return
    try:
        text = _decode_members(_decode_members(message)["params"])["arguments"]
    except ValueError:
        return  # It has a NaN, which is refused later.
    # A number that is out of range is packed too, so that it is refused and not rounded.
    with suppress(ValueError):
        if not jsontext.holds(jsontext.decode(text), Decimal):
            return
    arguments[_ARGUMENTS] = str(text, "utf-8")
    params[_SECRET] = True


def _pack_arguments(message: bytes, input_schema: InputSchema) -> bytes:
    """Any message but a call with bulky arguments is returned as it is, for the SDK to judge.

    Raises TooManyValues if what the SDK is left to parse would hold up other calls.
    """
    try:
        message = _packed(message, input_schema)
    except RecursionError:
        return message  # The SDK answers this with a parse error.
    except (KeyError, ValueError):
        _count_values(message)
    return message


def _is_mostly_strings(message: bytes) -> bool:
    """Whether it is large only for its string arguments, as most large calls are. It takes one pass."""
    try:
        arguments = _decode_call(message).params.arguments
    except (ValueError, RecursionError):
        return False
    return jsontext.is_mostly_strings(len(message), arguments.values())


def _packed(message: bytes, input_schema: InputSchema) -> bytes:
    """Raises KeyError or ValueError unless the message is a call of a tool."""
    members = _decode_members(msgspec.json.decode(message, type=Raw))
    params = _decode_members(members["params"])
    arguments, name = params["arguments"], msgspec.json.decode(params["name"], type=str)
    if jsontext.decode(members["method"]) != "tools/call" or memoryview(arguments)[0] != ord("{"):
        raise ValueError("not a call")
    # The SDK compares these arguments with the request's headers, so it must still see them.
    properties = (input_schema(name) or {}).get("properties", {})
    mirrored = {key for key, schema in properties.items() if mentions_headers(schema)}
    visible = (
        {key: each for key, each in _decode_members(arguments).items() if key in mirrored} if mirrored else {}
    )

    def with_arguments(new: dict[str, Any]) -> bytes:
        return jsontext.encode({**members, "params": {**params, "arguments": new, _SECRET: True}})

    _count_values(with_arguments(visible))
    if jsontext.is_bulky(arguments):
        return with_arguments({**visible, _ARGUMENTS: str(arguments, "utf-8")})
    # Repeated keys around the arguments could hide any amount, so the message is written again without them.
    return jsontext.encode({**members, "params": params})


def _count_values(text: bytes) -> None:
    if jsontext.has_too_many_values(text):
        raise TooManyValues


def unpack_arguments(params: Mapping[str, Any]) -> Json:
    """From the params of a call, as the SDK has parsed them."""
    arguments: dict[str, Any] = params.get("arguments") or {}
    return Json.read(arguments[_ARGUMENTS]) if _SECRET in params else Json(arguments)


def pack_value(value: Any) -> Any:
    """Turns a Json into what the SDK may see of it. Anything else is returned as it is."""
    if not isinstance(value, Json):
        return value
    if value.is_bulky or jsontext.holds(value.value, Decimal):
        return {_SECRET: base64.b64encode(value.data).decode()}
    return value.value


def pack_result(result: dict[str, Any]) -> dict[str, Any]:
    """Packs each Json in the result of a tool, a resource or a prompt."""
    blocks = (
        result.get("content") or result.get("contents") or [m["content"] for m in result.get("messages", ())]
    )
    for part in (result, *blocks):
        holder = part.get("resource", part)
        if isinstance(meta := holder.get("_meta"), Json):
            members = meta.members_data
            holder["_meta"] = {_MEMBERS: base64.b64encode(members).decode()} if members else {}
    if "structuredContent" in result:
        result["structuredContent"] = pack_value(result["structuredContent"])
    return result


def encode(message: Any, before: bytes = b"", after: bytes = b"") -> bytearray:
    """A message as JSON, with its packed values put back. Framing it here saves a copy of a large one."""
    written = bytearray(before)
    jsontext.encode_into(message, written, len(before))
    written += after
    if _SECRET_BYTES in written:
        for pattern in (_PACKED_VALUE, _PACKED_MEMBERS):
            written = bytearray(pattern.sub(lambda packed: base64.b64decode(packed[1]), written))
    return written
