"""Carries bulky JSON past the SDK, which would parse and copy it several times on the event loop.

On the way in, a call's bulky arguments become one string. On the way out, a bulky value is a string
until the SDK has written the message, and is then put back.
"""

import base64
import os
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from plugbridge import jsontext

# The same on every bridge, since sealed state is bound to the arguments. A client gains nothing by using it:
# the text is checked like any other arguments.
_ARGUMENTS = "plugbridge/argumentsJson"
# Secret, or a plugin's result could have the bridge write any bytes to a client.
_VALUE = os.urandom(16).hex()
_PACKED_VALUE = re.compile(rb'\{\s*"%s":\s*"([^"]*)"\s*\}' % _VALUE.encode())

# Far more than any `_meta`, list of capabilities or answer to a question has.
MAX_CONTAINERS = 20_000
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')

_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode

InputSchema = Callable[[str], dict[str, Any] | None]


class TooManyContainers(Exception):
    def __init__(self) -> None:
        super().__init__(
            f"The message has over {MAX_CONTAINERS:,} arrays and objects outside a tool's valid arguments."
        )


def pack_arguments(message: bytes, input_schema: InputSchema) -> bytes:
    """Any message but a call with bulky arguments is returned as it is, for the SDK to judge.

    Raises TooManyContainers if the rest of it would hold up other calls.
    """
    if len(message) <= jsontext.BULKY_BYTES:
        return message
    try:
        members = _decode_members(msgspec.json.decode(message, type=Raw))
        params = _decode_members(members["params"])
        arguments, name = params.pop("arguments"), msgspec.json.decode(params["name"], type=str)
        is_call = jsontext.decode(members["method"]) == "tools/call" and jsontext.is_object(arguments)
        text = str(arguments, "utf-8")
    except RecursionError:
        return message  # The SDK answers this with a parse error.
    except (KeyError, ValueError):
        is_call = False
    if not is_call:
        _count_containers(message)
        return message
    _count_containers(jsontext.encode({**members, "params": params}))
    # The SDK compares the arguments that a schema marks like this with the request's headers.
    if not jsontext.is_bulky(arguments) or b'"x-mcp-header"' in jsontext.encode(input_schema(name)):
        return message
    return jsontext.encode({**members, "params": {**params, "arguments": {_ARGUMENTS: text}}})


def _count_containers(text: bytes) -> None:
    def count(part: bytes) -> int:
        return part.count(b"[") + part.count(b"{")

    if count(text) > MAX_CONTAINERS and count(_STRING.sub(b"", text)) > MAX_CONTAINERS:
        raise TooManyContainers


def unpack_arguments(arguments: dict[str, Any]) -> dict[str, Any] | Raw:
    text = arguments.get(_ARGUMENTS)
    if len(arguments) == 1 and isinstance(text, str) and text.startswith("{"):
        return Raw(text.encode(errors="replace"))
    return arguments


def pack_value(value: Any) -> Any:
    return {_VALUE: base64.b64encode(value).decode()} if isinstance(value, Raw) else value


def unpack_values(written: bytes) -> bytes:
    if _VALUE.encode() not in written:
        return written
    return _PACKED_VALUE.sub(lambda packed: base64.b64decode(packed[1]), written)
