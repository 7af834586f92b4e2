"""Call a plugin in the test's own process, through the code that serves real calls.

async with Harness(plugin) as harness:
    reply = await harness.call("search", {"keyword": "tea"}, caller=Caller(user_id="ada"))
"""

import contextlib
import re
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pydantic

from plugbridge_kit._common.path_check import find_unsafe
from plugbridge_kit._common.uri_template import Template
from plugbridge_kit._plugin import Plugin
from plugbridge_kit._serving.runtime import Runtime, running
from plugbridge_kit._values import encoding, jsontext
from plugbridge_kit._values.errors import ToolError
from plugbridge_kit.testing._running_call import Progress, Reply, RunningCall
from plugbridge_kit.testing._settings import checked
from plugbridge_proto.v1 import llm_pb2
from plugbridge_proto.v1 import plugin_pb2 as pb

__all__ = ["Caller", "FakeGateway", "Harness", "Progress", "Reply", "RunningCall"]

# The bridge's deadlines for a tool that declares none.
_DEFAULT_TIMEOUT_SECONDS = 60.0
_BACKGROUND_TIMEOUT_SECONDS = 3600.0
_CAPABILITIES = '{"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}'


@dataclass(frozen=True, kw_only=True)
class Caller:
    """Who is calling. The defaults are those of a caller without a credential."""

    tenant_id: str = "default"
    user_id: str = "anonymous"
    scopes: Sequence[str] = ()
    session_id: str = ""
    correlation_id: str = ""


class FakeGateway:
    """Gives each request the next of `replies`: text, streamed a word at a time, or an error to raise.

    `requests` holds what was asked: each has `model`, `messages`, `max_output_tokens` and `temperature`.
    """

    def __init__(self, *replies: str | ToolError, default_model: str = "fake") -> None:
        self.default_model = default_model
        self.requests: list[dict[str, Any]] = []
        self._replies = list(replies)

    async def _chat(
        self, access: pb.LlmAccess, request: llm_pb2.ChatRequest
    ) -> AsyncGenerator[llm_pb2.ChatResponse, None]:
        model = request.model or self.default_model
        self.requests.append(
            {
                "model": model,
                "messages": [
                    {"role": m.role, "content": "".join(b.text for b in m.content)} for m in request.messages
                ],
                "max_output_tokens": request.max_output_tokens or None,
                "temperature": request.temperature if request.HasField("temperature") else None,
            }
        )
        if not self._replies:
            raise LookupError("the FakeGateway has no reply left")
        reply = self._replies.pop(0)
        if isinstance(reply, ToolError):
            yield llm_pb2.ChatResponse(error=encoding.failure(reply).error)
            return
        words = re.findall(r"\S+\s*|\s+", reply)
        for word in words:
            yield llm_pb2.ChatResponse(text=word)
        usage = pb.Usage(output_tokens=len(words))
        yield llm_pb2.ChatResponse(done=llm_pb2.ChatDone(model=model, finish_reason="stop", usage=usage))


class Harness:
    """An async context manager that runs a plugin's lifespan and calls it.

    `caller` is the caller of every call that names none. An unknown tool or resource raises LookupError.
    `settings` is a dict or the plugin's model, and wrong ones raise ValueError. `credentials` holds values by
    name, for every call that is given none. A declared one that is missing raises LookupError.
    If the plugin has left anything out, entering it raises TypeError with the reason.
    """

    def __init__(
        self,
        plugin: Plugin,
        *,
        caller: Caller | None = None,
        gateway: FakeGateway | None = None,
        settings: Mapping[str, Any] | pydantic.BaseModel | None = None,
        credentials: Mapping[str, str] | None = None,
    ) -> None:
        self._settings = checked(plugin._settings, settings)
        self._credentials = credentials or {}
        self._gateway = gateway
        self._plugin = plugin
        self._caller = caller or Caller()
        self._stack = contextlib.AsyncExitStack()
        self._runtime: Runtime | None = None

    async def __aenter__(self) -> Self:
        self._runtime = await self._stack.enter_async_context(
            running(
                self._plugin._catalog,
                self._plugin._lifespan,
                self._settings,
                self._gateway._chat if self._gateway else None,
            )
        )
        try:
            self._check_nothing_is_left_out()
        except TypeError:
            await self.__aexit__()
            raise
        return self

    def _check_nothing_is_left_out(self) -> None:
        if left_out := self._plugin._catalog.left_out():
            raise TypeError("\n".join(left_out))

    async def __aexit__(self, *exc_info: object) -> None:
        self._runtime = None
        await self._stack.aclose()

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller | None = None,
        timeout: float | None = None,
        answers: Sequence[Any] = (),
        credentials: Mapping[str, str] | None = None,
    ) -> Reply:
        """Call a tool and wait for its reply. `timeout` defaults to the tool's own.

        `answers` go to its questions in order: True or False to `confirm`, a dict, a model or None
        to `elicit`, a string to `sample`, a list of URIs to `roots`.
        """
        return await self.start(
            tool, arguments, caller=caller, timeout=timeout, answers=answers, credentials=credentials
        ).result()

    def start(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        caller: Caller | None = None,
        timeout: float | None = None,
        answers: Sequence[Any] = (),
        credentials: Mapping[str, str] | None = None,
    ) -> RunningCall:
        """Start a call, to read its chunks as they come or to cancel it."""
        if timeout is None:
            timeout = self._timeout_of(tool)
        target = pb.ToolCall(name=tool, arguments_json=jsontext.dumps(dict(arguments or {})))
        return self._start(pb.InvokeRequest(tool=target), caller, timeout, answers, credentials)

    async def read(
        self,
        uri: str,
        *,
        caller: Caller | None = None,
        timeout: float | None = None,
        answers: Sequence[Any] = (),
        credentials: Mapping[str, str] | None = None,
    ) -> Reply:
        """Read a resource by the plugin's own URI for it, such as "tables/users".

        Like the bridge, it refuses a variable that is unsafe as a path.
        """
        target = pb.ResourceRead(uri=uri)
        # In the bridge's order: what is listed first, and a plain resource before a template.
        resources = self._plugin._catalog.describe().resources
        for resource in sorted(resources, key=lambda each: (each.unlisted, "{" in each.uri)):
            template = Template(resource.uri)
            variables = template.match(uri)
            if variables is not None:
                checked = (
                    each for each in template.variables if each.name not in resource.unchecked_variables
                )
                if unsafe := find_unsafe(checked, variables):
                    name, message = unsafe
                    suggestion = f'To allow it, give the resource unchecked_variables=["{name}"].'
                    raise ToolError(
                        message, code="invalid_argument", suggestion=suggestion, may_have_run=False
                    )
                target = pb.ResourceRead(uri=resource.uri, variables=variables)
                break
        target.requested_uri = uri
        return await self._start(
            pb.InvokeRequest(resource=target), caller, timeout, answers, credentials
        ).result()

    async def prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        *,
        caller: Caller | None = None,
        timeout: float | None = None,
        answers: Sequence[Any] = (),
        credentials: Mapping[str, str] | None = None,
    ) -> Reply:
        """Fill in a prompt. The reply has its `messages`."""
        target = pb.PromptGet(name=name, arguments=arguments)
        return await self._start(
            pb.InvokeRequest(prompt=target), caller, timeout, answers, credentials
        ).result()

    def _timeout_of(self, name: str) -> float:
        for tool in self._plugin._catalog.describe().tools:
            if tool.name == name and tool.HasField("timeout"):
                return tool.timeout.ToTimedelta().total_seconds()
            if tool.name == name and tool.background:
                return _BACKGROUND_TIMEOUT_SECONDS
        return _DEFAULT_TIMEOUT_SECONDS

    def _start(
        self,
        request: pb.InvokeRequest,
        caller: Caller | None,
        timeout: float | None,
        answers: Sequence[Any],
        credentials: Mapping[str, str] | None,
    ) -> RunningCall:
        if self._runtime is None:
            raise RuntimeError('use the harness as "async with Harness(plugin) as harness"')
        self._check_nothing_is_left_out()  # A handler may have added a tool.
        given = self._credentials if credentials is None else credentials
        for name in self._plugin._catalog.find(request).credentials:
            if name not in given:
                raise LookupError(
                    f'this call needs a credential; give the harness credentials={{"{name}": ...}}'
                )
            request.credentials[name] = given[name]
        request.call_id = uuid.uuid4().hex
        request.caller.CopyFrom(pb.Caller(**vars(caller or self._caller)))
        request.caller.correlation_id = request.caller.correlation_id or request.call_id
        request.caller.client_capabilities_json = _CAPABILITIES
        if self._gateway:
            request.llm.CopyFrom(pb.LlmAccess(default_model=self._gateway.default_model))
        return RunningCall(
            self._runtime, request, _DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout, answers
        )
