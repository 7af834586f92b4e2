"""Lets a plugin call a model for as long as one of its calls runs, at that caller's expense."""

import asyncio
import math
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from msgspec import structs
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind
from opentelemetry.util.types import AttributeValue

from plugbridge.config import Config, PluginConfig
from plugbridge.config.spending import LlmConfig, ModelConfig
from plugbridge.core.call import Call, Handler, LlmAccess
from plugbridge.core.chat import Chat, ChatDone, SendText, UnknownToken
from plugbridge.core.errors import CallError
from plugbridge.core.outcome import Outcome
from plugbridge.core.secrets import new_token
from plugbridge.core.target import Amount
from plugbridge.llm.meter import Meter
from plugbridge.quotas.budget import Budget
from plugbridge.telemetry import tracing

if TYPE_CHECKING:
    from plugbridge.llm.provider import Provider

# Gives the address at which a plugin can reach the gateway, and whether it has TLS.
Locate = Callable[[PluginConfig], tuple[str, bool] | None]


@dataclass
class _Grant:
    call: Call
    config: LlmConfig
    models: tuple[str, ...]
    default_model: str
    request_timeouts: set[asyncio.Timeout] = field(default_factory=set)
    """One for each running request to the model. They expire when the call ends."""


class Gateway:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._grants: dict[str, _Grant] = {}
        # Those of earlier configurations stay, since calls may still be using them.
        self._providers: dict[tuple[str, str, str], asyncio.Future[Provider]] = {}

    def configure(self, config: Config, locate: Locate) -> None:
        self._config = config
        self._locate = locate
        if config.llm:
            self._provider(config.llm)

    async def grant(self, call: Call, inner: Handler) -> Outcome:
        """The layer that gives a plugin a token for the gateway, if the operator has granted it models."""
        llm, plugin = self._config.llm, self._config.plugins.get(call.target.plugin)
        where = self._locate(plugin) if plugin else None
        if llm is None or plugin is None or plugin.llm is None or where is None:
            return await inner(call)
        models, token = plugin.llm.models, new_token()
        default = llm.default_model if llm.default_model in models else models[0]
        grant = self._grants[token] = _Grant(call, llm, models, str(default))
        try:
            return await inner(structs.replace(call, llm=LlmAccess(*where, token, grant.default_model)))
        finally:
            del self._grants[token]
            for timeout in grant.request_timeouts:
                timeout.reschedule(0)

    async def chat(self, token: str, chat: Chat, send: SendText) -> ChatDone:
        if (grant := self._grants.get(token)) is None:
            raise UnknownToken
        chat = _checked(chat, grant)
        attributes = _span_attributes(chat, grant)
        span, within = tracing.start(f"chat {chat.model}", grant.call.trace, SpanKind.CLIENT, attributes)
        # This timeout has no time set. The end of the call makes it expire.
        timeout, outcome = asyncio.timeout(None), "cancelled"
        try:
            async with timeout:
                grant.request_timeouts.add(timeout)
                done = await self._metered(grant, chat, send, within)
            outcome = "ok"
            span.set_attribute("gen_ai.response.finish_reasons", [done.finish_reason])
            span.set_attribute("gen_ai.usage.input_tokens", done.usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", done.usage.output_tokens)
            return done
        except TimeoutError:
            raise CallError("cancelled", "The call that this request belongs to has ended.") from None
        except CallError as error:
            outcome = error.code
            raise
        finally:
            grant.request_timeouts.discard(timeout)
            tracing.end(span, outcome)

    async def close(self) -> None:
        for provider in self._providers.values():
            await (await provider).close()

    async def _metered(self, grant: _Grant, chat: Chat, send: SendText, within: Context) -> ChatDone:
        model = grant.config.models.get(chat.model) or ModelConfig()
        limit = chat.max_output_tokens or 0
        meter, finish_reason = Meter(chat, model, limit), ""
        provider = await asyncio.shield(self._provider(grant.config))
        # Baggage stays within the operator's own services.
        headers = {k: v for k, v in tracing.metadata(within) if k != "baggage"}
        pieces = provider.stream(replace(chat, model=model.name or chat.model), headers)
        async with self._budget.spend(grant.call.caller, meter.most.amount) as charge, aclosing(pieces):
            grant.call.state.used_llm = True
            charge.spent = meter.usage.amount
            try:
                async for piece in pieces:
                    finish_reason = piece.finish_reason or finish_reason
                    if output := piece.reasoning + piece.text:
                        if meter.pieces >= limit:
                            finish_reason = "length"  # The provider has ignored the limit.
                            break
                        meter.add(output)
                    if piece.tokens:
                        meter.count(*piece.tokens)
                    charge.spent = meter.usage.amount
                    if piece.text:
                        await send(piece.text)
            except CallError as error:
                charge.spent = charge.spent if error.may_have_run else Amount()
                raise
        if not finish_reason:
            raise CallError("llm_unavailable", "The model's provider broke off its answer.", retryable=True)
        return ChatDone(chat.model, finish_reason, meter.usage)

    def _provider(self, config: LlmConfig) -> "asyncio.Future[Provider]":
        def load() -> "Provider":
            from plugbridge.llm.provider import Provider

            return Provider(config)

        # The client takes most of a second to import, in which the bridge can be serving.
        if (key := (config.base_url, config.api_key, config.limit_field)) not in self._providers:
            self._providers[key] = asyncio.ensure_future(asyncio.to_thread(load))
        return self._providers[key]


def _span_attributes(chat: Chat, grant: _Grant) -> dict[str, AttributeValue]:
    model = grant.config.models.get(chat.model) or ModelConfig()
    attributes = {
        "gen_ai.operation.name": "chat",
        # This names the API that is spoken. The address tells who serves it.
        "gen_ai.provider.name": "openai",
        **tracing.server_at(grant.config.base_url),
        "gen_ai.request.model": model.name or chat.model,
        "gen_ai.request.stream": True,
        "gen_ai.request.max_tokens": chat.max_output_tokens,
        "gen_ai.request.temperature": chat.temperature,
        "gen_ai.conversation.id": grant.call.caller.session_id or None,
    }
    return {key: value for key, value in attributes.items() if value is not None}


def _checked(chat: Chat, grant: _Grant) -> Chat:
    model = chat.model or grant.default_model
    if model not in grant.models:
        message = f"Plugin {grant.call.target.plugin} may use only these models: {', '.join(grant.models)}."
        raise CallError("permission_denied", message)
    if not chat.turns or any(turn.role not in ("system", "user", "assistant") for turn in chat.turns):
        raise CallError("invalid_argument", 'A chat needs messages from "system", "user" or "assistant".')
    for block in (block for turn in chat.turns for block in turn.content):
        if not isinstance(block.body, str) and not (block.body and block.mime_type.startswith("image/")):
            raise CallError("invalid_argument", "A message holds only text and images.")
    if chat.max_output_tokens == 0 or not math.isfinite(chat.temperature or 0):
        raise CallError("invalid_argument", "max_output_tokens must be above 0, and temperature finite.")
    most = grant.config.max_output_tokens
    return replace(chat, model=model, max_output_tokens=min(chat.max_output_tokens or most, most))
