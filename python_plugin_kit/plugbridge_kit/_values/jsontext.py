"""JSON and text as the contract wants them: integers exact, no NaN, nothing that UTF-8 cannot carry."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

import msgspec
import pydantic_core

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
    """Encode anything that pydantic can, or raise ValueError."""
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
    return pydantic_core.to_jsonable_python(value, by_alias=True, inf_nan_mode="constants")


def _dumps_slowly(value: object) -> str:
    """Several times slower, but it tells NaN from "NaN" and lets lone surrogates through."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)
    except ValueError as error:
        if "float" not in str(error):
            raise
        raise ValueError("JSON has no NaN or infinity; use None or a string") from None
    return clean(text)
