"""JSON and text as the contract wants them: integers exact, no NaN, nothing that UTF-8 cannot carry."""

import json
from typing import Any

import msgspec
import pydantic_core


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
        return dumps_plain(_plain(value))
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
