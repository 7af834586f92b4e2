"""What travels between a plugin's request for a completion and the provider."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from plugbridge.core.outcome import Content
from plugbridge.core.target import Amount

SendText = Callable[[str], Awaitable[None]]


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int
    cost_micros: int

    @property
    def amount(self) -> Amount:
        return Amount(self.input_tokens + self.output_tokens, self.cost_micros)


@dataclass(frozen=True, slots=True)
class Turn:
    role: str
    content: list[Content]


@dataclass(frozen=True, slots=True)
class Chat:
    model: str
    turns: list[Turn]
    max_output_tokens: int | None
    temperature: float | None


@dataclass(frozen=True, slots=True)
class ChatDone:
    model: str
    finish_reason: str
    usage: Usage


class UnknownToken(Exception):
    """The token was never given out, or its call has ended."""
