"""What travels between a plugin's request for a completion and the provider."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from plugbridge.calls import Content, Usage

SendText = Callable[[str], Awaitable[None]]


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
    pass
