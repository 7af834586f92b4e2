"""A call on its way to a plugin: who asked for what, and what the layers learn about it."""

import dataclasses
import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct, field
from opentelemetry.context import Context

from plugbridge.config import Limits
from plugbridge.config.placeholders import Owner
from plugbridge.config.plugins import DEFAULT_CALL_TIMEOUT
from plugbridge.config.toolsets import ToolsetConfig
from plugbridge.core.jsontext import Json
from plugbridge.core.outcome import Event, Outcome, Questions, Resume
from plugbridge.core.target import NOTHING, Amount, Kind, Target

# Timers, ours and gRPC's, round to the millisecond and may fire this much before their time.
CLOCK_SLACK = 0.005


@dataclasses.dataclass(frozen=True, slots=True)
class View:
    """The toolsets that a caller is confined to. It looks them up each time, so a reload applies at once."""

    names: tuple[str, ...]
    scopes: tuple[str, ...] | None
    """The caller's; None if scopes do not apply to them."""
    in_force: Callable[[], Mapping[str, ToolsetConfig]] = dataclasses.field(compare=False)

    @property
    def toolsets(self) -> list[ToolsetConfig]:
        """Those that exist, and that the caller has the scopes for."""
        known = self.in_force()
        named = [known[name] for name in self.names if name in known]
        if self.scopes is None:
            return named
        return [each for each in named if not each.scopes or set(each.scopes).issubset(self.scopes)]

    @property
    def searches(self) -> bool:
        return any(toolset.search for toolset in self.toolsets)

    def includes(self, name: str, *spellings: str) -> bool:
        return any(toolset.includes(name, *spellings) for toolset in self.toolsets)


class Caller(Struct, frozen=True, kw_only=True):
    correlation_id: str
    tenant: str = "default"
    user: str = "anonymous"
    user_name: str = ""
    """From `name_claim`. The user may have chosen it, so it is shown beside `user`, and decides nothing."""
    scopes: tuple[str, ...] = ()
    session_id: str = ""
    capabilities: Mapping[str, Any] = field(default_factory=dict)
    """What its client may be asked."""
    unrestricted: bool = False
    """Whoever starts the bridge on stdio has its configuration, so scopes do not apply to them."""
    view: View | None = None
    """Set if the caller is confined to toolsets."""
    reauthenticate: "Callable[[Caller], Awaitable[Caller]] | None" = None
    """Gives the caller with the rights that their credential has now. Raises CallError if it has none."""

    def belongs_to(self, owner: Owner) -> bool:
        return (self.tenant, self.user)[: len(owner)] == owner

    def sees(self, name: str, *spellings: str) -> bool:
        """Whether a published name exists for this caller. Its scopes are another matter."""
        return self.view is None or self.view.includes(name, *spellings)

    def may_use(self, target: Target) -> bool:
        return self.has(target.scopes) and self.sees(target.name, target.illegal_name)

    def usable(self, targets: Mapping[str, Target]) -> dict[str, Target]:
        return {name: target for name, target in targets.items() if self.may_use(target)}

    def has(self, scopes: Collection[str]) -> bool:
        return not scopes or self.unrestricted or all(scope in self.scopes for scope in scopes)


class Request(Struct, frozen=True):
    """What a caller asked for. The dispatcher makes a Call of it, once for each round of questions."""

    kind: Kind
    name: str
    arguments: Json
    caller: Caller
    trace: Context = field(default_factory=Context)
    timeout: float = math.inf
    """The seconds that the client allows for each round."""
    completing: bool = False
    """Whether it asks for suggestions for an argument of this prompt or resource."""
    judging: bool = False
    """Whether a guardrail made it."""
    indirect: bool = False
    """Whether it came through the bridge's tool that calls others."""
    takes: Literal["results", "handles", "tasks"] = "results"
    """What a background call may answer with: only its result, a handle, or MCP's task."""
    resume: Resume | None = None
    round: int = 1
    roots: dict[str, Any] | None = None
    """The client's answer to `roots/list`, if the plugin wanted it."""
    span_attributes: Mapping[str, str] = field(default_factory=dict)
    """What the protocol knows of it. It is filled in only while traces are exported."""


class Client:
    """Where a call's events and questions go. This base class takes no interest in either."""

    async def emit(self, event: Event) -> None:
        """Returns when the client can take more, which is what slows a plugin that streams too fast."""

    def check(self, plugin: str, questions: Questions) -> None:
        """Raises CallError if the questions cannot be put to this client."""

    async def ask(self, questions: Questions) -> Resume | None:
        """The answers; or None if the client brings them in a later request."""
        return None


class LlmAccess(NamedTuple):
    """How a plugin reaches the LLM gateway during one call."""

    address: str
    tls: bool
    token: str
    default_model: str


class Credentials:
    """The caller's credentials for one call. An access token may be replaced while the call runs."""

    def __init__(self, values: dict[str, str]) -> None:
        self.values = values
        self.used = set(values.values())
        """Every value that the call has had. None may appear in its error."""
        self.on_change: Callable[[], None] | None = None
        """Set by a connection that can pass new values on to the running call."""

    def replace(self, name: str, value: str) -> None:
        if value != self.values[name]:
            self.values[name] = value
            self.used.add(value)
            if self.on_change:
                self.on_change()


class CallState(Struct):
    """What becomes known as a call runs. Every copy of the call shares it."""

    sent: bool = False
    """Whether it was handed to a ready channel, so that the plugin may have run it."""
    queued: bool = False
    """Whether it waited for a replica, a check, its client or another user. A timeout is then no fault."""
    streamed: bool = False
    reported: Amount = NOTHING
    """What the plugin says that it has spent."""
    used_llm: bool = False
    decided_by: str = ""
    """Who granted or denied its approval."""
    incarnation: int = 0
    """That of the replica which answered, if that keeps state."""
    updated_uris: Sequence[str] = ()
    """The resources that the plugin says the call changed, under its own names for them."""


class Call(Struct, frozen=True, eq=False):
    """One round of a request, with its target found. A layer that changes something passes on a copy."""

    target: Target
    arguments: Json
    """A tool's or a prompt's arguments, a template's variables, or the fields of a CompletionQuery."""
    caller: Caller
    trace: Context = field(default_factory=Context)
    emit: Callable[[Event], Awaitable[None]] = Client().emit
    own_deadline: float = math.inf
    """When the target's timeout ends. Both deadlines are on the monotonic clock."""
    client_deadline: float = math.inf
    """When the client said that it would stop waiting."""
    resume: Resume | None = None
    roots: dict[str, Any] | None = None
    judging: bool = False
    """Whether a guardrail made this call, which guardrails must then leave alone."""
    uri: str = ""
    """The URI that is being read, as the client wrote it."""
    llm: LlmAccess | None = None
    credentials: Credentials | None = None
    """Set if the target needs any."""
    confirm: Callable[[], Awaitable[None]] | None = None
    """Awaited just before it is sent. It raises if the rules have changed since the call began."""
    state: CallState = field(default_factory=CallState)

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
    def excused_until(self) -> float:
        """How long others wait on it: its deadline, or for a background call an ordinary one from now."""
        if self.target.background:
            return min(self.own_deadline, time.monotonic() + DEFAULT_CALL_TIMEOUT)
        return self.own_deadline

    @property
    def previews(self) -> bool:
        """Whether a large result is stored. A guardrail needs its judge's whole answer."""
        return bool(self.target.preview) and not self.judging

    def result_limit(self, limits: Limits) -> int:
        return limits.stored_result if self.previews else limits.result_size

    @property
    def safe_to_repeat(self) -> bool:
        return self.target.repeatable or not self.state.sent


Handler = Callable[[Call], Awaitable[Outcome]]


class Layer(Protocol):
    def __call__(self, call: Call, inner: Handler) -> Awaitable[Outcome]:
        """`inner` is the rest of the call's way. A layer refuses a call by raising CallError."""
