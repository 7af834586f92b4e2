"""Tools that call a model through the bridge, so this file holds no key. See assistant.toml."""

import re
from collections.abc import AsyncIterator

from plugbridge_kit import BudgetExceeded, Context, LlmGateway, Plugin

plugin = Plugin("assistant")

# What a reader gets in place of a summary once the budget is spent.
FALLBACK_SENTENCES = 2


@plugin.tool(read_only=True)
async def greet(name: str, gateway: LlmGateway, ctx: Context) -> str:
    """Write a short, warm greeting for someone."""
    reply = await gateway.chat(
        f"Greet {name} in one short sentence.", model=ctx.plugin.default_model, max_output_tokens=40
    )
    return reply.text


@plugin.tool(read_only=True)
async def summarize(text: str, gateway: LlmGateway) -> AsyncIterator[str]:
    """Summarise a text. With no budget left, it gives the text's opening instead."""
    messages = [
        {"role": "system", "content": "Summarise the user's text in two sentences."},
        {"role": "user", "content": text},
    ]
    try:
        async for chunk in gateway.stream(messages, max_output_tokens=120):
            yield chunk.text
    except BudgetExceeded as spent:
        until = f" until {spent.reset_at:%Y-%m-%d %H:%M} UTC" if spent.reset_at else ""
        yield f"(No budget for a summary{until}. The text begins:) "
        yield " ".join(re.split(r"(?<=[.!?])\s+", text, maxsplit=FALLBACK_SENTENCES)[:FALLBACK_SENTENCES])


if __name__ == "__main__":
    plugin.run()
