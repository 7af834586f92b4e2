"""JSON and text as the contract wants them: integers exact, no NaN, nothing that UTF-8 cannot carry."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

import msgspec
import pydantic_core

from plugbridge_kit._values import foreign

_ANY = pydantic_core.SchemaSerializer(pydantic_core.core_schema.any_schema())


def clean(text: str) -> str:
    """Replace lone surrogates, which a protobuf string cannot hold, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def loads(text: str) -> Any:
    """Parse strict JSON, or raise ValueError."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def dumps(value: object) -> str:
    """Encode anything that pydantic can, bytes and the values of data libraries, or raise ValueError."""
    if isinstance(value, msgspec.Raw):
        return bytes(value).decode()  # It is JSON already. The bridge checks it, as it does every result.
    return dumps_with(_dumps_any, value)


def dumps_with(encode: Callable[[object], str], value: object, *, replace: bool = True) -> str:
    """Replace the value's foreign parts and encode it. An error names the part that cannot be written."""
    try:
        if replace:
            value = foreign.replaced(value)
        try:
            return encode(value)
        except (ValueError, TypeError):
            if replace:
                _refuse_bad_part(value, "$")
            raise
    except RecursionError:
        raise ValueError("the value contains itself, or is nested too deeply for JSON") from None


def _refuse_bad_part(value: object, path: str) -> None:
    parts = list(foreign.parts(value))
    for key, part in parts:
        is_name = isinstance(key, str) and key.isidentifier()
        _refuse_bad_part(part, f"{path}.{key}" if is_name else f"{path}[{key!r}]")
    if not parts:
        try:
            _dumps_any(value)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot write {path} as JSON: {error}") from None


def unknown(value: object) -> object:
    """pydantic's fallback, for the parts that `foreign.replaced` does not reach, such as a generator's."""
    kind: type = type(value)
    if foreign.library_of(kind):
        plain = foreign.from_library(value)
        if plain is not value:
            return plain
    if foreign.is_collection(kind):
        return foreign.from_collection(value)
    raise ValueError(f"JSON has no {kind.__qualname__}; convert it to a dict, a list, a string or a number")


def _dumps_any(value: object) -> str:
    try:
        return without_hidden_nan(dumps_plain(_plain(value)), lambda: _ANY.to_python(value))
    except UnicodeEncodeError:
        # pydantic refuses a lone surrogate in a key, such as a file name that is not UTF-8.
        return _dumps_slowly(value)


def dumps_plain(value: object) -> str:
    """Encode dicts, lists and scalars, or raise ValueError."""
    try:
        text = pydantic_core.to_json(value, inf_nan_mode="constants").decode()
        if "NaN" not in text and "Infinity" not in text:
            return text
    except pydantic_core.PydanticSerializationError:
        pass
    return _dumps_slowly(value)


def without_hidden_nan(text: str, fields: Callable[[], object]) -> str:
    """Return `text`, or raise ValueError if a null in it stands for NaN or infinity.

    A pydantic model writes those as null in an untyped field. `fields` gives the values before encoding.
    """
    if "null" in text:
        with contextlib.suppress(pydantic_core.PydanticSerializationError, UnicodeEncodeError):
            raw = pydantic_core.to_json(
                fields(), inf_nan_mode="constants", bytes_mode="hex", serialize_unknown=True
            )
            if b"NaN" in raw or b"Infinity" in raw:
                _dumps_slowly(json.loads(raw))
    return text


def _plain(value: object) -> object:
    return pydantic_core.to_jsonable_python(value, by_alias=True, inf_nan_mode="constants", fallback=unknown)


def _dumps_slowly(value: object) -> str:
    """Several times slower, but it tells NaN from "NaN" and lets lone surrogates through."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)
    except ValueError as error:
        if "float" not in str(error):
            raise
        raise ValueError("JSON has no NaN or infinity; use None or a string") from None
    return clean(text)
