"""What a handler knows about its call."""

import math
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any, Generic, NamedTuple, cast

from typing_extensions import TypeVar

from plugbridge_kit._calls.call import Call
from plugbridge_kit._calls.log import Logger
from plugbridge_kit._calls.questions import Conversation, Questions, answer_of
from plugbridge_kit._common.logfmt import LOG_LEVELS
from plugbridge_kit._context.forms import M, form_schema, read_form
from plugbridge_kit._context.gateway import LlmGateway
from plugbridge_kit._values.jsontext import clean, loads
from plugbridge_proto.v1 import plugin_pb2 as pb

T = TypeVar("T")
State = TypeVar("State", covariant=True, default=Any)
Settings = TypeVar("Settings", covariant=True, default=Any)


class PluginFacts(NamedTuple):
    name: str
    default_model: str
    """What the gateway uses if no model is named; "" if the plugin is granted none."""


class Context(Generic[State, Settings]):
    """Given to any handler parameter with this type. Safe to use from any thread.

    `Context[State]` tells a type checker what `state` is, and `Context[State, Settings]` also `settings`.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._caller = call.request.caller

    @property
    def tenant_id(self) -> str:
        """From the caller's credential; "default" without one."""
        return self._caller.tenant_id

    @property
    def user_id(self) -> str:
        """From the caller's credential; "anonymous" without one."""
        return self._caller.user_id

    @property
    def scopes(self) -> frozenset[str]:
        """The credential's scopes."""
        return frozenset(self._caller.scopes)

    @property
    def session_id(self) -> str:
        """The conversation, or "" if the client names none. The client chooses it, so it proves nothing."""
        return self._caller.session_id

    @property
    def correlation_id(self) -> str:
        """Names this call in the logs of the bridge and of the plugin."""
        return self._caller.correlation_id

    @property
    def arguments_json(self) -> str:
        """A tool's arguments as JSON text, in which a number still has all of its digits."""
        return self._call.request.tool.arguments_json or "{}"

    @property
    def cancelled(self) -> bool:
        """Whether the call was cancelled or is past its deadline. Plain functions poll this."""
        return self._call.cancelled

    @property
    def time_remaining(self) -> float | None:
        """Seconds until the deadline; None if the call has none."""
        return self._call.time_remaining

    @property
    def state(self) -> State:
        """What the plugin's lifespan yielded; None without one."""
        return cast(State, self._call.host.state)

    @property
    def settings(self) -> Settings:
        """The operator's settings, as the plugin's model; None if it has none."""
        return cast(Settings, self._call.host.settings)

    @property
    def credentials(self) -> Mapping[str, str]:
        """The caller's own credentials that the handler declared. Read one at each use: it may be renewed."""
        return self._call.credentials

    @property
    def process_group(self) -> int:
        """For `subprocess.run(..., process_group=ctx.process_group)`, and the like in asyncio.

        Such a program, and all that it starts, is stopped when the call ends or the plugin dies.
        """
        return self._call.children.group()

    @cached_property
    def logger(self) -> Logger:
        """The plugin's log, with this call's ids on every line. The client does not see it."""
        return Logger(self._call.secrets, correlation_id=self.correlation_id, trace_id=self._call.trace_id)

    def progress(self, completed: float, total: float | None = None, message: str = "") -> None:
        """Tell the client how far the work has come. It returns at once, so it is never awaited."""
        if not math.isfinite(completed) or not math.isfinite(total or 0):
            raise ValueError("progress must be finite; leave out a total that is unknown")
        self._call.outbox.progress(pb.Progress(completed=completed, total=total, message=clean(message)))

    def log(self, message: str, level: str = "info") -> None:
        """Send a line to the client's log, if the client wants that level. It returns at once."""
        if level not in LOG_LEVELS:
            raise ValueError(f"the level must be one of {', '.join(LOG_LEVELS)}")
        self._call.outbox.log(pb.Log(level=level, message=clean(message)))

    @property
    def plugin(self) -> PluginFacts:
        """The plugin's `name`, and its `default_model` on this bridge."""
        return PluginFacts(self._call.host.name, self._call.request.llm.default_model)

    def charge(self, *, cost: float = 0, input_tokens: int = 0, output_tokens: int = 0) -> None:
        """Charge the caller for spending outside the gateway. `cost` is in the operator's currency."""
        if not 0 <= cost < math.inf or input_tokens < 0 or output_tokens < 0:
            raise ValueError("a charge cannot be negative or infinite")
        # Rounding first keeps 0.07 from becoming 70,001 micros.
        micros = math.ceil(round(cost * 1e6, 3))
        self._call.outbox.charge(
            pb.Usage(input_tokens=input_tokens, output_tokens=output_tokens, cost_micros=micros)
        )

    def resource_updated(self, uri: str) -> None:
        """Tell this tenant's subscribers, when the call ends, that one of the plugin's resources changed."""
        self._call.updated_uris[clean(uri)] = None

    @property
    def client_capabilities(self) -> dict[str, Any]:
        """What the client may be asked, as MCP declares it: "elicitation", "sampling", "roots"."""
        return dict(loads(self._caller.client_capabilities_json or "{}"))

    def confirm(self, message: str) -> Awaitable[bool]:
        """Ask the person to agree. Like every question, it runs the handler again from the top.

        Async code awaits a question. A plain function gets the answer itself.
        """
        params = {"message": message, "requestedSchema": {"type": "object", "properties": {}}}
        return self._ask_one("elicitation/create", params, lambda answer: answer.get("action") == "accept")

    def elicit(self, model: type[M], message: str) -> Awaitable[M | None]:
        """Ask the person to fill in a form; None if they decline. A form that does not fit is sent back."""

        def read(answer: dict[str, Any]) -> M | None:
            if answer.get("action") != "accept":
                return None
            return read_form(model, answer.get("content") or {})

        return self._ask_one(
            "elicitation/create", {"message": message, "requestedSchema": form_schema(model)}, read
        )

    def sample(self, prompt: str, *, max_tokens: int = 1024, system: str = "") -> Awaitable[str]:
        """Ask the client's model, and get the text of its answer."""
        params = {
            "messages": [{"role": "user", "content": {"type": "text", "text": prompt}}],
            "maxTokens": max_tokens,
        }
        if system:
            params["systemPrompt"] = system

        def read(answer: dict[str, Any]) -> str:
            content = answer.get("content") or []
            if not isinstance(content, list):
                content = [content]
            return "".join(block.get("text", "") for block in content)

        return self._ask_one("sampling/createMessage", params, read)

    def roots(self) -> Awaitable[list[str]]:
        """Ask for the URIs of the folders that the client works in."""
        return self._ask_one(
            "roots/list", {}, lambda answer: [root["uri"] for root in answer.get("roots", ())]
        )

    def ask(self, questions: Questions, *, sealed: bool = True) -> Awaitable[dict[str, dict[str, Any]]]:
        """Ask in MCP's own terms: each key's method and params, for each key's result.

        With `sealed=False`, an answer counts even if the client volunteered it, so it proves nothing.
        """
        return answer_of(lambda: self._conversation().ask(questions, sealed=sealed))

    def _ask_one(
        self, method: str, params: dict[str, Any], read: Callable[[dict[str, Any]], T]
    ) -> Awaitable[T]:
        return answer_of(lambda: self._conversation().ask_one(method, params, read))

    def _conversation(self) -> Conversation:
        call = self._call
        call.conversation = call.conversation or Conversation(call.request.resume)
        return call.conversation


# The types of the parameters that the kit fills in, and how it makes each.
INJECTED: dict[type, Callable[[Call], object]] = {Context: Context, LlmGateway: LlmGateway}
