"""What is known of a background call. It is stored as JSON, in this shape."""

from typing import Any, Literal

from msgspec import Raw, Struct, field

from plugbridge.core.outcome import Progress, Question

Status = Literal["working", "input_required", "completed", "failed", "cancelled"]


class Origin(Struct, frozen=True):
    """Whose call of which tool something that is stored comes from."""

    tenant: str
    user: str
    plugin: str
    tool: str
    """The published name."""
    correlation_id: str
    own_name: str = ""
    """What the plugin calls the tool."""
    scopes: tuple[str, ...] | None = None
    """Those that the tool needed when it was called; None if the record does not say."""
    user_name: str = ""
    """Only to be shown beside `user`."""


class Ending(Struct, frozen=True):
    """A small outcome is in `inline`. A larger one is the body of a record of its own."""

    status: Literal["completed", "failed", "cancelled"]
    inline: Raw = field(default_factory=lambda: Raw(b"null"))
    body_id: str = ""
    body_size: int = 0


class Task(Struct, frozen=True, kw_only=True):
    format: int
    id: str
    origin: Origin
    created: float
    updated: float
    expires: float
    """Times are seconds since 1970."""
    revision: int = 1
    progress: Progress | None = None
    questions: dict[str, Question] = field(default_factory=dict)
    """Those that wait for an answer."""
    answers: dict[str, Any] = field(default_factory=dict)
    """Those that the running bridge has not taken yet."""
    ending: Ending | None = None

    @property
    def status(self) -> Status:
        if self.ending:
            return self.ending.status
        return "input_required" if self.questions else "working"

    @property
    def progress_text(self) -> str:
        """Such as "3 of 10: Indexing"; empty if the tool has reported none."""
        if self.progress is None:
            return ""
        total = "" if self.progress.total is None else f" of {self.progress.total:.10g}"
        return f"{self.progress.completed:.10g}{total}: {self.progress.message}".removesuffix(": ")
