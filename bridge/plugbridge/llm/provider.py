"""An OpenAI-compatible endpoint, through the official client."""

import base64
import email.utils
import json
import re
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import openai

from plugbridge.config import is_loopback
from plugbridge.config.spending import LlmConfig
from plugbridge.core.chat import Chat
from plugbridge.core.errors import CallError, budget_exceeded
from plugbridge.core.outcome import Content
from plugbridge.core.secrets import redact
from plugbridge.telemetry.log import log

BUDGET_HEADER = "x-llm-budget-reset"
# A number this large is a Unix time, and a smaller one a count of seconds.
_EARLIEST_TIMESTAMP = 10**9
MAX_QUOTED = 500
# OpenAI's code for an account with no credit. It comes with HTTP 429, but waiting does not help.
NO_QUOTA = "insufficient_quota"
# What an error's code must look like to be logged. Free text could quote the prompt.
_ERROR_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Piece:
    text: str
    reasoning: str
    """Paid for, and not passed on."""
    finish_reason: str
    tokens: tuple[int, int] | None
    """In and out, if the provider says."""


class Provider:
    def __init__(self, config: LlmConfig) -> None:
        self._config = config
        near = is_loopback(urlsplit(config.base_url).hostname or "")
        self._client = openai.AsyncOpenAI(
            base_url=config.base_url,
            # Without one the client would look for OPENAI_API_KEY, and send it wherever base_url leads.
            api_key=config.api_key or "none",
            # A second attempt could be paid for twice, and the call's deadline is the only timeout.
            max_retries=0,
            timeout=None,
            # A redirect would take the prompt to a host that the operator did not choose.
            http_client=openai.DefaultAsyncHttpxClient(trust_env=not near, follow_redirects=False),
        )
        self._completions = self._client.chat.completions

    async def stream(self, chat: Chat, headers: dict[str, str]) -> AsyncGenerator[Piece, None]:
        """Raises CallError, with `may_have_run` if the provider may have begun."""
        options: dict[str, Any] = {self._config.limit_field: chat.max_output_tokens}
        if chat.temperature is not None:
            options["temperature"] = chat.temperature
        messages: Any = [{"role": turn.role, "content": _content(turn.content)} for turn in chat.turns]
        begun = False
        try:
            async with await self._completions.create(
                model=chat.model,
                messages=messages,
                stream=True,
                stream_options={"include_usage": True},
                extra_headers=headers,
                **options,
            ) as chunks:
                begun = True
                async for chunk in chunks:
                    yield _piece(chunk)
        except openai.APIStatusError as error:
            self._warn(f"answered HTTP {error.status_code}", self._code_of(error))
            raise self._refusal(error) from None
        except (openai.APIError, ValueError, TypeError, AttributeError) as error:
            what = "broke off its answer" if begun else "cannot be reached"
            code = self._code_of(error)
            self._warn(what, code or type(error.__cause__ or error).__name__)
            if code == NO_QUOTA:
                raise _out_of_quota(may_have_run=begun) from None
            raise CallError(
                "llm_unavailable", f"The model's provider {what}.", retryable=True, may_have_run=begun
            ) from None

    async def close(self) -> None:
        await self._client.close()

    def _warn(self, what: str, cause: str) -> None:
        host = urlsplit(self._config.base_url).hostname
        if cause == NO_QUOTA:
            cause += "; add credit to the account, or raise its limit"
        log.warning(
            "the model's provider at %s ([llm] base_url) %s: %s", host, what, cause or "no error code"
        )

    def _code_of(self, error: Exception) -> str:
        """The provider's name for the error, if it gave one that is safe to log."""
        if not isinstance(error, openai.APIError):
            return ""
        if NO_QUOTA in (error.code, error.type):
            return NO_QUOTA
        key = self._config.api_key
        for code in (error.code, error.type):
            if isinstance(code, str) and _ERROR_CODE.fullmatch(code) and not (key and key in code):
                return code
        return ""

    def _refusal(self, error: openai.APIStatusError) -> CallError:
        status, headers = error.status_code, error.response.headers
        if status == 429 and BUDGET_HEADER in headers:
            reset = _moment(headers[BUDGET_HEADER])
            return budget_exceeded("The budget at the model's provider is spent.", reset)
        if self._code_of(error) == NO_QUOTA:
            return _out_of_quota(may_have_run=False)
        if status in (408, 429) or status >= 500:
            later = _moment(headers.get("retry-after", ""))
            return CallError(
                "llm_rate_limited" if status == 429 else "llm_unavailable",
                f"The model's provider answered HTTP {status}.",
                retryable=True,
                retry_after=max(later.timestamp() - time.time(), 0) if later else None,
            )
        # A refusal of the key may quote part of it.
        said = "check api_key under [llm]" if status in (401, 403) else error.message
        return CallError(
            "llm_refused", f"The model's provider answered HTTP {status}: {redact(said, MAX_QUOTED)}"
        )


def _out_of_quota(*, may_have_run: bool) -> CallError:
    message = f"The account at the model's provider has no quota left ({NO_QUOTA}). Tell the operator."
    return CallError("llm_refused", message, may_have_run=may_have_run)


def _content(blocks: list[Content]) -> Any:
    """One string where that will do, since not every server takes a list."""
    if all(isinstance(block.body, str) for block in blocks):
        return "".join(str(block.body) for block in blocks)
    return [_part(block) for block in blocks]


def _part(block: Content) -> dict[str, Any]:
    if not isinstance(block.body, bytes):
        return {"type": "text", "text": block.body}
    url = f"data:{block.mime_type};base64,{base64.b64encode(block.body).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _piece(chunk: Any) -> Piece:
    """The client checks nothing, so any field may be missing."""
    choice = chunk.choices[0] if chunk.choices else None
    delta = choice.delta if choice else None

    def said(field: str, part_types: tuple[str, ...] = ("text", "refusal")) -> str:
        return _text(getattr(delta, field, None), part_types).encode(errors="replace").decode()

    reasoning = said("reasoning_content") or said("reasoning")
    if isinstance(getattr(delta, "content", None), list | dict):
        reasoning += said("content", ("thinking",))
    return Piece(
        text=said("content") + said("refusal"),
        reasoning=reasoning,
        finish_reason=str((choice and choice.finish_reason) or ""),
        tokens=_tokens(chunk.usage),
    )


def _text(value: object, part_types: tuple[str, ...] = ("text",)) -> str:
    """The text of a string, a part or a list of parts. A part keeps its text under its type's name."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "".join(_text(part, part_types) for part in value)
    if isinstance(value, dict):
        part_type = value.get("type", "text")
        return _text(value.get(part_type)) if part_type in part_types else ""
    # A token such as 0 or true, sent as a JSON value.
    return json.dumps(value)


def _tokens(usage: object) -> tuple[int, int] | None:
    """In and out. Some providers count reasoning in the total and not in the completion, yet bill it."""

    def count(field: str) -> int | None:
        value = getattr(usage, field, None)
        return value if type(value) is int and value >= 0 else None

    prompt, completion, total = count("prompt_tokens"), count("completion_tokens"), count("total_tokens")
    if prompt is None:
        return None
    if total is not None and total > prompt + (completion or 0):
        completion = total - prompt
    if completion is None or prompt + completion == 0:
        return None
    return prompt, completion


def _moment(text: str) -> datetime | None:
    """Reads seconds from now, a Unix time, an ISO 8601 moment or an HTTP date."""
    with suppress(ValueError, OverflowError, OSError):
        number = float(text)
        return datetime.fromtimestamp(number if number >= _EARLIEST_TIMESTAMP else time.time() + number, UTC)
    for parse in (datetime.fromisoformat, email.utils.parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    return None
