"""What a handler can return besides plain values."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", covariant=True, default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Image:
    """An image for the model to look at."""

    data: bytes = field(repr=False)
    mime_type: str = "image/png"


@dataclass(frozen=True)
class Audio:
    """A sound for the model to hear."""

    data: bytes = field(repr=False)
    mime_type: str = "audio/wav"


@dataclass(frozen=True)
class File:
    """A file embedded in the result, as text or bytes. An empty `mime_type` is guessed from `uri`."""

    data: str | bytes = field(repr=False)
    _: KW_ONLY
    uri: str
    mime_type: str = ""


@dataclass(frozen=True)
class Link:
    """A pointer to something that the client can read. A relative URI is one of the plugin's resources."""

    uri: str
    _: KW_ONLY
    name: str = ""
    mime_type: str = ""


Block = str | Image | Audio | File | Link


@dataclass(frozen=True)
class Message:
    """One turn of a prompt."""

    content: Block
    role: Literal["user", "assistant"] = "user"


@dataclass(frozen=True)
class Result(Generic[T]):
    """A result spelled out: `value` for programs and `content` for the model to read in its place.

    A generator yields one to end its stream with a final result. As a hint, `Result[T]`
    publishes the schema of `T`.
    """

    value: T | None = None
    _: KW_ONLY
    content: Block | Sequence[Block] = ()
