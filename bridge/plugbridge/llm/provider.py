"""An OpenAI-compatible endpoint, through the official client."""

import base64
import datetime
import email.utils
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import openai

from plugbridge.config import is_loopback
from plugbridge.config.spending import LlmConfig
from plugbridge.core.chat import Chat
from plugbridge.core.errors import CallError, budget_exceeded
from plugbridge.core.outcome import Content
from plugbridge.telemetry.log import log

BUDGET_HEADER = "x-llm-budget-reset"
# A number this large is a Unix time, and a smaller one a count of seconds.
_EARLIEST_TIMESTAMP = 10**9
MAX_QUOTED = 500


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
            http_client=openai.DefaultAsyncHttpxClient(trust_env=not near),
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
            raise self._refusal(error) from None
        except (openai.APIError, ValueError, TypeError, AttributeError) as error:
            what = "broke off its answer" if begun else "cannot be reached"
            host, cause = urlsplit(self._config.base_url).hostname, type(error.__cause__ or error).__name__
            log.warning("the model's provider at %s ([llm] base_url) %s: %s", host, what, cause)
            raise CallError(
                "llm_unavailable", f"The model's provider {what}.", retryable=True, may_have_run=begun
            ) from None

    async def close(self) -> None:
        await self._client.close()

    def _refusal(self, error: openai.APIStatusError) -> CallError:
        status, headers = error.status_code, error.response.headers
        if status == 429 and BUDGET_HEADER in headers:
            return budget_exceeded(
                "The budget at the model's provider is spent.", _moment(headers[BUDGET_HEADER])
            )
        if status in (408, 429) or status >= 500:
            later = _moment(headers.get("retry-after", ""))
            return CallError(
                "llm_rate_limited" if status == 429 else "llm_unavailable",
                f"The model's provider answered HTTP {status}.",
                retryable=True,
                retry_after=max((later - datetime.datetime.now(datetime.UTC)).total_seconds(), 0)
                if later
                else None,
            )
        # A refusal of the key may quote part of it.
        said = "check api_key under [llm]" if status in (401, 403) else error.message
        said = said.replace(self._config.api_key, "[key]") if self._config.api_key else said
        return CallError("llm_refused", f"The model's provider answered HTTP {status}: {said[:MAX_QUOTED]}")


def _content(blocks: list[Content]) -> Any:
    """One string where that will do, since not every server takes a list."""
    if all(isinstance(block.body, str) for block in blocks):
        return "".join(str(block.body) for block in blocks)
    return [
        {
            "type": "image_url",
            "image_url": {"url": f"data:{b.mime_type};base64,{base64.b64encode(b.body).decode()}"},
        }
        if isinstance(b.body, bytes)
        else {"type": "text", "text": b.body}
        for b in blocks
    ]


def _piece(chunk: Any) -> Piece:
    """The client checks nothing, so any field may be missing."""
    choice = chunk.choices[0] if chunk.choices else None
    counts = (chunk.usage.prompt_tokens, chunk.usage.completion_tokens) if chunk.usage else (0, 0)

    def said(field: str) -> str:
        return str(getattr(choice and choice.delta, field, None) or "").encode(errors="replace").decode()

    return Piece(
        text=said("content"),
        reasoning=said("reasoning_content") or said("reasoning"),
        finish_reason=str((choice and choice.finish_reason) or ""),
        tokens=counts if any(counts) and all(type(count) is int and count >= 0 for count in counts) else None,
    )


def _moment(text: str) -> datetime.datetime | None:
    """Reads seconds from now, a Unix time, an ISO 8601 moment or an HTTP date."""
    with suppress(ValueError, OverflowError, OSError):
        number = float(text)
        now = datetime.datetime.now(datetime.UTC).timestamp()
        return datetime.datetime.fromtimestamp(
            number if number >= _EARLIEST_TIMESTAMP else now + number, datetime.UTC
        )
    for parse in (datetime.datetime.fromisoformat, email.utils.parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).astimezone(datetime.UTC)
    return None
