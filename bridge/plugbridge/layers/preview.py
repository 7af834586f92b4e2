"""Stores a result whose text or JSON is larger than its tool's `preview`, and answers with a preview."""

from typing import Any

from plugbridge.config.settings import READ_RESULT
from plugbridge.core import jsontext
from plugbridge.core.call import Call, Handler
from plugbridge.core.errors import CallError, result_too_large
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import PREVIEW_KEY, Content, Outcome
from plugbridge.layers.validation import check_size
from plugbridge.tasks.json_preview import outline
from plugbridge.tasks.results import Results, start_of_character
from plugbridge.tasks.storage import origin_of
from plugbridge.workers.checks import Checker

# A piece is sent twice, once escaped twice. At this share of `result_size`, any text still fits.
PIECES_IN_A_RESULT = 16
# Long work is not thrown away for a store's restart or failover. The result is in memory meanwhile.
BACKGROUND_PATIENCE = 30.0


async def preview_result(checker: Checker, results: Results, call: Call, inner: Handler) -> Outcome:
    outcome = await inner(call)
    if outcome.questions or not call.previews:
        return outcome
    most, limits = call.target.preview, checker.limits
    piece = min(most, limits.result_size // PIECES_IN_A_RESULT)
    texts = [block for block in outcome.content if isinstance(block.body, str)]
    text = "\n".join(str(block.body) for block in texts).encode()
    structured = outcome.value.data if outcome.value and outcome.value.is_object else b""
    structured_size = len(structured)
    if structured == text:
        structured = b""
    size = max(len(text), len(structured))
    if size <= most:
        try:
            check_size(limits, call, outcome, structured_size)
            return outcome
        except CallError:
            if size <= piece:
                raise
        # It is within a generous `preview`, and still too large to send.
        most = piece
    if size > limits.stored_result:
        raise result_too_large("The result", size, limits, call)

    # Files, links and whichever of the two is small go to the client as they are.
    rest = list(outcome.content)
    if len(text) > most:
        rest = [block for block in rest if not isinstance(block.body, str)]
    if 0 < len(structured) <= most:
        rest.append(Content(structured.decode()))
    check_size(limits, call, Outcome(content=rest, meta=outcome.meta), 0)

    origin = origin_of(call.caller, call.target)
    patience = BACKGROUND_PATIENCE if call.target.background else 0
    large = [each for each in (text, structured) if len(each) > most]
    ids = [await results.add(origin, each, piece, patience) for each in large]
    handle = await _describe(checker, call, large[0], piece // 2, ids[0])
    if len(ids) > 1:
        handle["message"] += f" Its structured form is the result {ids[1]}."
    meta = (outcome.meta or Json({})).merged(Json({PREVIEW_KEY: True}))
    return Outcome(Json(handle), [Content(jsontext.dumps(handle)), *rest], meta=meta)


async def _describe(checker: Checker, call: Call, text: bytes, size: int, id: str) -> dict[str, Any]:
    """An outline of JSON, or else the first lines, in at most `size` bytes."""
    preview, next_offset, shows = "", 0, "its shape, its counts and its first items"
    if text[:size].lstrip().startswith((b"{", b"[")):
        preview = (await checker.in_worker(call, outline, text.decode(), size)).value
    if not preview:
        next_offset = text.rfind(b"\n", size // 2, size) + 1 or start_of_character(text, size)
        preview, shows = text[:next_offset].decode(), "its beginning"
    arguments = jsontext.dumps({"result_id": id, "offset": next_offset})
    message = (
        f"The result is too large to show, so the preview has only {shows}. If that is not enough, call "
        f"{READ_RESULT} with {arguments}, or call {call.target.name} again and ask for less."
    )
    return {
        "result_id": id,
        "size": len(text),
        "preview": preview,
        "next_offset": next_offset,
        "message": message,
    }
