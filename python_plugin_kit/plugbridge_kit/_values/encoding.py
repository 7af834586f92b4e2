"""Turns what handlers return, yield and raise into the contract's messages."""

import base64
import datetime
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from google.protobuf.duration_pb2 import Duration

from plugbridge_kit._values.content import Annotations, Audio, File, Icon, Image, Link, Message, Result, Text
from plugbridge_kit._values.errors import BudgetExceeded, CredentialRefused, ToolError
from plugbridge_kit._values.jsontext import clean, dumps, loads
from plugbridge_proto.v1 import plugin_pb2 as pb

BLOCK_TYPES = (Text, Image, Audio, File, Link)
CONTENT_TYPES = (*BLOCK_TYPES, bytes, bytearray)

_UNKNOWN_TYPE = "application/octet-stream"
_ROLES = {"user": pb.ROLE_USER, "assistant": pb.ROLE_ASSISTANT}


def tool_result(returned: object, dump_typed: Callable[[object], str] | None) -> pb.CallResult:
    """Encode what a tool returned. `dump_typed` is given if the tool has an output schema."""
    meta = ""
    if isinstance(returned, Result):
        value, content, meta = returned.value, blocks(returned.content), meta_json(returned.meta)
    elif _is_content(returned):
        value, content = None, blocks(returned)
        if dump_typed is not None and isinstance(returned, list | tuple):
            # The hint, such as a bare `list`, has promised a list. It holds what JSON can.
            items = [item.text if isinstance(item, Text) else item for item in returned]
            value = [item for item in items if not isinstance(item, CONTENT_TYPES)]
    else:
        value, content = returned, []
    if dump_typed is not None:
        return pb.CallResult(value_json=dump_typed(value), content=content, meta_json=meta)
    if isinstance(value, str) and not content:
        value, content = None, blocks(value)
    return pb.CallResult(value_json="" if value is None else dumps(value), content=content, meta_json=meta)


def resource_result(returned: object, mime_type: str) -> pb.CallResult:
    """Encode a resource's body: a string as it is, bytes as data, anything else as JSON."""
    if isinstance(returned, str):
        return pb.CallResult(content=[pb.Content(text=clean(returned), mime_type=mime_type)])
    if isinstance(returned, bytes | bytearray):
        return pb.CallResult(content=[pb.Content(data=bytes(returned), mime_type=mime_type)])
    if isinstance(returned, Result) or _is_content(returned):
        return tool_result(returned, None)
    return pb.CallResult(value_json=dumps(returned))


def prompt_result(returned: object) -> pb.CallResult:
    """Encode a prompt's messages. Whatever names no role is said by the user."""
    result = pb.CallResult()
    for item in _as_list(returned):
        contents, role = _contents_and_role(item)
        if any(content is None for content in contents) or role not in ("user", "assistant"):
            raise TypeError('a prompt returns text, content or Messages, whose role is "user" or "assistant"')
        for block in contents:
            result.messages.add(role=_ROLES[str(role)], content=_block(block))
    return result


def _contents_and_role(item: object) -> tuple[list[object], object]:
    if isinstance(item, Message):
        return [item.content], item.role
    if isinstance(item, dict) and item.keys() == {"role", "content"}:
        return [_from_mcp(block) for block in _as_list(item["content"])], item["role"]
    return [item], "user"


def _from_mcp(block: object) -> object:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
            return Image(base64.b64decode(data), mime_type)
        case {"type": "audio", "data": str(data), "mimeType": str(mime_type)}:
            return Audio(base64.b64decode(data), mime_type)
    return block


def chunk(piece: object) -> pb.Chunk:
    """Encode one yielded piece."""
    if isinstance(piece, dict) and len(piece) == 1 and isinstance(piece.get("delta"), str):
        piece = piece["delta"]
    if isinstance(piece, str):
        return pb.Chunk(text=clean(piece))
    if _is_content(piece):
        raise TypeError("a chunk is text or JSON; yield Result(content=...) last to send images and files")
    return pb.Chunk(value_json=dumps(piece))


def joined(chunks: list[pb.Chunk], result: pb.CallResult) -> pb.CallResult:
    """A stream's result. If it ends with an empty one, that is what the chunks stand for."""
    if result.value_json or result.content or result.messages:
        return result
    texts = [piece.text for piece in chunks if piece.HasField("text")]
    values = [piece.value_json for piece in chunks if piece.HasField("value_json")]
    return pb.CallResult(
        value_json='{"chunks":[' + ",".join(values) + "]}" if values else "",
        content=[pb.Content(text="".join(texts))] if texts else [],
        meta_json=result.meta_json,
    )


def failure(error: ToolError) -> pb.InvokeResponse:
    """Encode an error."""
    refusal = None
    if isinstance(error, CredentialRefused):
        refusal = pb.CredentialRefusal(name=error.name, safe_to_repeat=bool(error.safe_to_repeat))
    return pb.InvokeResponse(
        error=pb.CallError(
            code=clean(str(error.code)),
            message=clean(str(error.message)),
            retryable=bool(error.retryable),
            suggestion=clean(str(error.suggestion or "")),
            retry_after=duration(error.retry_after),
            details_json="" if error.details is None else dumps(error.details),
            refused_credential=refusal,
            has_not_run=not error.may_have_run,
        )
    )


def read_error(error: pb.CallError) -> ToolError:
    """Decode an error."""
    if error.HasField("refused_credential"):
        return CredentialRefused(error.refused_credential.name, error.refused_credential.safe_to_repeat)
    details = loads(error.details_json) if error.details_json else None
    if error.code == "budget_exceeded":
        moment = details.get("reset_at") if isinstance(details, dict) else None
        return BudgetExceeded(
            error.message, reset_at=datetime.datetime.fromisoformat(moment) if moment else None
        )
    retry_after = None
    if error.HasField("retry_after"):
        retry_after = error.retry_after.ToTimedelta().total_seconds()
    return ToolError(
        error.message,
        code=error.code,
        retryable=error.retryable,
        suggestion=error.suggestion,
        retry_after=retry_after,
        details=details,
        may_have_run=not error.has_not_run,
    )


def blocks(content: object) -> list[pb.Content]:
    """Encode one block, or a list of them."""
    return list(map(_block, _as_list(content)))


def meta_json(meta: Mapping[str, Any] | None) -> str:
    return dumps(dict(meta)) if meta else ""


def icons(given: Sequence[Icon]) -> list[pb.Icon]:
    if isinstance(given, Icon) or not all(isinstance(icon, Icon) for icon in given):
        raise TypeError('write icons=[Icon("https://...")]')
    return [pb.Icon(src=i.src, mime_type=i.mime_type, sizes=i.sizes, theme=i.theme or "") for i in given]


def annotations(given: Annotations | None) -> pb.Annotations | None:
    if given is None:
        return None
    if not set(given.audience) <= _ROLES.keys():
        raise TypeError('an audience is a list of "user" and "assistant"')
    audience = [_ROLES[role] for role in given.audience]
    return pb.Annotations(audience=audience, priority=given.priority, last_modified=given.last_modified)


def add_usage(total: pb.Usage, more: pb.Usage) -> None:
    total.input_tokens += more.input_tokens
    total.output_tokens += more.output_tokens
    total.cost_micros += more.cost_micros


def duration(seconds: float | None) -> Duration | None:
    """Encode a number of seconds; None leaves the field unset."""
    if seconds is None:
        return None
    whole, nanos = divmod(round(seconds * 10**9), 10**9)
    return Duration(seconds=whole, nanos=nanos)


def _is_content(value: object) -> bool:
    if isinstance(value, list | tuple):
        # Each distinct type is checked once, because a long list usually holds only one type.
        return any(issubclass(kind, BLOCK_TYPES) for kind in set(map(type, value)))
    return isinstance(value, CONTENT_TYPES)


def _as_list(content: object) -> list[object]:
    return list(content) if isinstance(content, list | tuple) else [content]


def _block(block: object) -> pb.Content:
    content = _body(block)
    if isinstance(block, BLOCK_TYPES):
        content.MergeFrom(
            pb.Content(annotations=annotations(block.annotations), meta_json=meta_json(block.meta))
        )
    return content


def _body(block: object) -> pb.Content:
    match block:
        case str(text) | Text(text):
            return pb.Content(text=clean(text))
        case bytes() | bytearray():
            return pb.Content(data=bytes(block), mime_type=_UNKNOWN_TYPE)
        case Image() | Audio():
            return pb.Content(data=_bytes(block.data), mime_type=block.mime_type)
        case File(data=str() as text):
            return pb.Content(text=clean(text), uri=clean(block.uri), mime_type=_type_of(block, "text/plain"))
        case File():
            mime_type = _type_of(block, _UNKNOWN_TYPE)
            return pb.Content(data=_bytes(block.data), uri=clean(block.uri), mime_type=mime_type)
        case Link():
            return pb.Content(
                uri=clean(block.uri),
                name=clean(block.name),
                mime_type=block.mime_type,
                title=clean(block.title),
                description=clean(block.description),
                size=block.size,
                icons=icons(block.icons),
            )
    return pb.Content(text=dumps(block))


def _bytes(data: object) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"an image, a sound or a file holds its bytes, not a {type(data).__name__}")
    return bytes(data)


def _type_of(file: File, fallback: str) -> str:
    import mimetypes

    return file.mime_type or mimetypes.guess_type(file.uri)[0] or fallback
