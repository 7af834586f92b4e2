"""What a handler can return besides plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", covariant=True, default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T", covariant=True)


def _freeze(value: object, name: str) -> None:
    """Makes a field a tuple, so that values are equal whether it was written as a list or as a tuple."""
    items = getattr(value, name)
    if not isinstance(items, list | tuple):
        raise TypeError(f"{name} must be a list, not {items!r}")
    object.__setattr__(value, name, tuple(items))


@dataclass(frozen=True)
class Icon:
    """A picture that a client may show. `src` is an https: URL or a data: URI; a size is such as "48x48"."""

    src: str
    _: KW_ONLY
    mime_type: str = ""
    sizes: Sequence[str] = ()
    theme: Literal["light", "dark"] | None = None

    def __post_init__(self) -> None:
        _freeze(self, "sizes")


@dataclass(frozen=True, kw_only=True)
class Annotations:
    """Hints for a client: who something is for, how much it matters from 0 to 1, and when it last changed.

    `last_modified` is an ISO 8601 moment with its zone, such as "2030-01-31T12:00:00Z".
    """

    audience: Sequence[Literal["user", "assistant"]] = ()
    priority: float | None = None
    last_modified: str = ""

    def __post_init__(self) -> None:
        _freeze(self, "audience")


@dataclass(frozen=True, kw_only=True)
class _Annotated:
    """What any block may have. `meta` is published as its `_meta`."""

    annotations: Annotations | None = field(default=None, repr=False)
    meta: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Text(_Annotated):
    """Text with annotations or `meta`. Without them, a plain string will do."""

    text: str


@dataclass(frozen=True)
class Image(_Annotated):
    """An image for the model to look at."""

    data: bytes = field(repr=False)
    mime_type: str = "image/png"


@dataclass(frozen=True)
class Audio(_Annotated):
    """A sound for the model to hear."""

    data: bytes = field(repr=False)
    mime_type: str = "audio/wav"


@dataclass(frozen=True)
class File(_Annotated):
    """A file embedded in the result, as text or bytes. An empty `mime_type` is guessed from `uri`."""

    data: str | bytes = field(repr=False)
    _: KW_ONLY
    uri: str
    mime_type: str = ""


@dataclass(frozen=True)
class Link(_Annotated):
    """A pointer to something that the client can read. A relative URI is one of the plugin's resources."""

    uri: str
    _: KW_ONLY
    name: str = ""
    mime_type: str = ""
    title: str = ""
    description: str = ""
    size: int | None = None
    icons: Sequence[Icon] = ()

    def __post_init__(self) -> None:
        _freeze(self, "icons")


Block = str | Text | Image | Audio | File | Link


@dataclass(frozen=True)
class Message:
    """One turn of a prompt."""

    content: Block
    role: Literal["user", "assistant"] = "user"


@dataclass(frozen=True)
class Result(Generic[T]):
    """A result spelled out: `value` for programs and `content` for the model to read in its place.

    A generator yields one to end its stream with a final result. As a hint, `Result[T]`
    publishes the schema of `T`. `meta` is published as the result's `_meta`.
    """

    value: T | None = None
    _: KW_ONLY
    content: Block | Sequence[Block] = ()
    meta: Mapping[str, Any] | None = None
