"""What travels between the two edges: a call, the events that it emits, and its outcome."""

import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple

from msgspec import Raw, Struct, field
from opentelemetry.context import Context

from plugbridge.config import BreakerConfig
from plugbridge.config.units import Rate
from plugbridge.schemas import Validator

Kind = Literal["tool", "resource", "prompt", "completion"]

# A result with no JSON value, which differs from one whose value is null.
ABSENT: Final[Any] = object()

# Timers, ours and gRPC's, round to the millisecond and may fire this much before their time.
CLOCK_SLACK = 0.005


class Amount(NamedTuple):
    tokens: int = 0
    micros: int = 0


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int
    cost_micros: int

    @property
    def amount(self) -> Amount:
        return Amount(self.input_tokens + self.output_tokens, self.cost_micros)


class LlmAccess(NamedTuple):
    address: str
    tls: bool
    token: str
    default_model: str


NOTHING = Amount()


class Quota(Struct, frozen=True):
    rate: Rate
    per_user: bool
    tool: str
    """Empty if it is shared by all that the plugin offers."""


class Target(Struct, frozen=True, kw_only=True):
    """Something published, with all that the layers need to know about it."""

    kind: Kind
    plugin: str
    name: str
    """The published name, URI or URI template."""
    own_name: str
    """What the plugin calls it."""
    timeout: float
    listing: dict[str, Any] = field(default_factory=dict)
    """Its entry in a list for clients."""
    streaming: bool = False
    repeatable: bool = False
    """Whether running it twice does no harm."""
    input_validator: Validator | None = None
    output_validator: Validator | None = None
    wraps_result: bool = False
    completes: bool = False
    """Whether its plugin suggests values for arguments."""
    cache_ttl: float = 0
    hidden: bool = False
    """Whether only guardrails may call it."""
    scopes: frozenset[str] = frozenset()
    quotas: tuple[Quota, ...] = ()
    price: int = 0
    """In micros, for each call."""
    reserve: Amount = NOTHING
    breaker: BreakerConfig = field(default_factory=BreakerConfig)


class Caller(Struct, frozen=True, kw_only=True):
    correlation_id: str
    tenant: str = "default"
    user: str = "anonymous"
    scopes: tuple[str, ...] = ()
    session_id: str = ""
    capabilities: Mapping[str, Any] = field(default_factory=dict)
    """What its client may be asked."""
    unrestricted: bool = False
    """Whoever starts the bridge on stdio has its configuration, so scopes do not apply to them."""

    def has(self, scopes: Collection[str]) -> bool:
        return not scopes or self.unrestricted or all(scope in self.scopes for scope in scopes)


class Progress(Struct, frozen=True):
    completed: float
    total: float | None
    message: str


class TextChunk(Struct, frozen=True):
    text: str


class JsonChunk(Struct, frozen=True):
    value: Any
    text: str


class Log(Struct, frozen=True):
    plugin: str
    level: str
    message: str


Chunk = TextChunk | JsonChunk
Event = Progress | Chunk | Log
Emit = Callable[[Event], Awaitable[None]]


async def discard(event: Event) -> None:
    """The `emit` of a call that nobody watches."""


class Question(Struct, frozen=True):
    method: str
    params: dict[str, Any]


class Asking(Struct, frozen=True):
    """A plugin's questions for the client, and what it wants back with the answers."""

    questions: dict[str, Question]
    state: str


class Resume(Struct, frozen=True):
    responses: dict[str, Any]
    state: str
    """Empty unless the plugin gave it, to this caller and for this request."""


class Request(Struct, frozen=True):
    """What a caller asked for."""

    kind: Kind
    name: str
    arguments: dict[str, Any] | Raw
    caller: Caller
    trace: Context = field(default_factory=Context)
    timeout: float = math.inf
    """The seconds that the client allows for each round."""
    completing: bool = False
    """Whether it asks for suggestions for an argument of this prompt or resource."""
    judging: bool = False
    """Whether a guardrail made it."""
    resume: Resume | None = None
    round: int = 1


class Client:
    """Where a call's events and questions go. This one takes no interest in either."""

    async def emit(self, event: Event) -> None:
        """Returns when the client can take more."""

    def check(self, plugin: str, asking: Asking) -> None:
        """Raises CallError if the questions cannot be put to this client."""

    async def ask(self, asking: Asking) -> Resume | None:
        """The answers; or None if the client brings them in a later request."""
        return None


class Call(Struct, eq=False):
    """One request on its way to a plugin. Layers update it as it passes."""

    target: Target
    arguments: dict[str, Any] | Raw
    """A tool's or a prompt's arguments, a template's variables, or the fields of a CompletionQuery."""
    caller: Caller
    trace: Context = field(default_factory=Context)
    emit: Emit = discard
    """Takes the events of a stream. It returns when the client can take more."""
    deliver: "Handler | None" = None
    """The end of the stack: the version of the plugin that published the target."""
    client_deadline: float = math.inf
    """When the client said it would stop waiting. Both deadlines are on the monotonic clock."""
    own_deadline: float = math.inf
    """What the target allows."""
    sent: bool = False
    """Whether it was handed to a ready channel, so that the plugin may have run it."""
    queued: bool = False
    """Whether it spent some of its time waiting for a replica or a costly check, which excuses a timeout."""
    streamed: bool = False
    resume: Resume | None = None
    llm: LlmAccess | None = None
    reported: Amount = NOTHING
    """What the plugin says that it has spent."""
    spent: bool = False
    """Whether it has used the LLM gateway or reported spending."""
    judging: bool = False
    """Whether a guardrail made this call, which guardrails must then leave alone."""
    updated_uris: Sequence[str] = ()
    """The resources that the plugin says the call changed, under its own names for them."""

    @property
    def deadline(self) -> float:
        return min(self.own_deadline, self.client_deadline)

    @property
    def shortened(self) -> bool:
        return self.client_deadline < self.own_deadline

    @property
    def time_remaining(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def expired(self) -> bool:
        return self.time_remaining <= CLOCK_SLACK

    @property
    def safe_to_repeat(self) -> bool:
        return self.target.repeatable or not self.sent


class Content(Struct, frozen=True):
    """Text, a file, or, with no body, a link."""

    body: str | bytes | None
    mime_type: str = ""
    uri: str = ""
    name: str = ""


class Outcome(Struct):
    """What a call that succeeded produced. One that failed raises CallError instead."""

    value: Any = ABSENT
    content: list[Content] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    """For a prompt, who says each block of the content."""
    asking: Asking | None = None
    """Set in place of all the rest."""


Handler = Callable[[Call], Awaitable[Outcome]]
