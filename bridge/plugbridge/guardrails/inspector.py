"""One guardrail at work on one side of one call."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from plugbridge.calls import Call
from plugbridge.config.guardrails import GuardrailConfig, Side
from plugbridge.errors import CallError
from plugbridge.guardrails import values
from plugbridge.guardrails.detectors import detector
from plugbridge.guardrails.spans import Span, redact
from plugbridge.log import log
from plugbridge_kit._logfmt import fields

# Calls a tool, by its published name, on behalf of a call; and gives its value.
Judge = Callable[[str, dict[str, Any], Call], Awaitable[Any]]

# More work than this, some milliseconds of it, is done in a thread so that other calls go on.
INLINE_CHARACTERS = 256 * 1024
INLINE_TEXTS = 1000
# A match that is still growing is held up to this length, which is several private keys.
MAX_MATCH = 64 * 1024


class Inspector:
    def __init__(self, rule: GuardrailConfig, side: Side, call: Call, judge: Judge) -> None:
        self._rule = rule
        self._side = side
        self._call = call
        self._judge = judge
        self._held = ""
        self._before = ""
        self._unscanned = 0
        self._reported = False

    async def value(self, value: Any) -> Any:
        """The value that may pass: the very same one, unless something was redacted."""
        texts = values.texts_of(value)
        found = await self._scan(texts)
        self._act(span for spans in found for span in spans)
        changes = {text: redact(text, spans) for text, spans in zip(texts, found, strict=True) if spans}
        return values.replaced(value, changes) if changes and self._rule.action == "redact" else value

    async def feed(self, text: str, *, last: bool = False) -> str:
        """The part of a stream that may pass now. The rest could be the start of a match."""
        hold = self._rule.hold_back
        self._held += text
        self._unscanned += len(text)
        # A judge is too dear to ask about every token, and a long held match to search again for each.
        enough = (
            hold
            if self._rule.kind == "plugin"
            else len(self._held) // 16
            if len(self._held) > 2 * hold
            else 0
        )
        passed = ""
        if self._held and (last or self._unscanned >= enough):
            self._unscanned = 0
            cut = len(self._held) if last else max(len(self._held) - hold, 0)
            spans = await self._scan_held(cut)
            self._act(spans)
            for span in sorted(spans, reverse=True, key=lambda span: span.end):
                if span.start < cut < span.end and self._rule.action == "redact":
                    cut = span.start
            if len(self._held) - cut > MAX_MATCH:
                raise self.refusal(f"a match longer than {MAX_MATCH:,} characters")
            passed = redact(self._held[:cut], [span for span in spans if span.end <= cut])
            if cut and self._rule.kind != "plugin":
                # A stand-in for a letter or a digit, which could itself be taken for the start of a match.
                self._before = "_" if (edge := self._held[cut - 1]).isascii() and edge.isalnum() else edge
            self._held = self._held[cut:]
        return text if self._rule.action == "log" else passed

    def refusal(self, what: str) -> CallError:
        return CallError(
            "blocked",
            f"The {self._rule.kind} guardrail blocked the {self._side} of {self._call.target.name}: {what}.",
            may_have_run=self._side == "results",
        )

    async def _scan_held(self, cut: int) -> list[Span]:
        """The ends of what is held are not the ends of words: it is read after the character that
        came before, and a match that reaches its end waits for the next, if it can.
        """
        (found,), shift = await self._scan([self._before + self._held]), len(self._before)
        spans = [Span(max(start - shift, 0), end - shift, what) for start, end, what in found if end > shift]
        if self._rule.kind == "plugin":
            return spans
        return [span for span in spans if span.end < len(self._held) or span.start < cut]

    async def _scan(self, texts: list[str]) -> list[list[Span]]:
        try:
            return await self._find(texts) if texts else []
        except (CallError, ValueError) as error:
            reason = f"{self._rule.tool} gave {error.code}" if isinstance(error, CallError) else str(error)
            log.error("guardrail %s", self._line(failed=reason))
            if self._rule.action == "log":
                return [[] for _ in texts]
            if isinstance(error, CallError) and error.code == "budget_exceeded":
                error.may_have_run = self._side == "results"
                raise
            raise self.refusal(f"its check could not be made ({reason})") from None

    def _act(self, spans: Iterable[Span]) -> None:
        if what := ", ".join(dict.fromkeys(span.what for span in spans)):
            if not self._reported:
                self._reported = True
                log.warning("guardrail %s", self._line(found=what))
            if self._rule.action == "block":
                raise self.refusal(what)

    async def _find(self, texts: list[str]) -> list[list[Span]]:
        if self._rule.kind == "plugin":
            return await self._ask_judge(texts)
        find = detector(self._rule)
        if len(texts) <= INLINE_TEXTS and sum(map(len, texts)) <= INLINE_CHARACTERS:
            return list(map(find, texts))
        return await asyncio.to_thread(list, map(find, texts))

    async def _ask_judge(self, texts: list[str]) -> list[list[Span]]:
        case = {"text": "\n".join(texts), "side": self._side, "target": self._call.target.name}
        match await self._judge(self._rule.tool, case, self._call):
            case {"flagged": False}:
                return [[] for _ in texts]
            case {"flagged": True} as verdict:
                quoted = verdict.get("matches")
                quotes = (
                    [each for each in quoted if each and isinstance(each, str)]
                    if isinstance(quoted, list)
                    else []
                )
                what = f"{self._rule.tool} flagged it"
                found = [[span for quote in quotes for span in _places(quote, text, what)] for text in texts]
                if quotes and all(any(quote in text for text in texts) for quote in quotes):
                    return found
                if self._rule.action == "redact":
                    raise ValueError("the judge flagged it without exact matches to redact")
                return [[Span(0, len(text), what)] for text in texts]
        raise ValueError('the judge gave no "flagged"')

    def _line(self, **facts: str) -> str:
        rule, call = self._rule, self._call
        where = {"kind": rule.kind, "action": rule.action, "side": self._side, "name": call.target.name}
        return fields(**where, **facts, correlation_id=call.caller.correlation_id)


def _places(quote: str, text: str, what: str) -> Iterable[Span]:
    start = text.find(quote)
    while start >= 0:
        yield Span(start, start + len(quote), what)
        start = text.find(quote, start + len(quote))
