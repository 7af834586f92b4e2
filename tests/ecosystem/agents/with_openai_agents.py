"""Runs an agent of the OpenAI Agents SDK, and prints its answer. Usage: MODEL_URL BRIDGE_URL [--defaults]"""

import asyncio
import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

# The SDK's default of 5 s is too short for a busy machine.
CALL_TIMEOUT = 20
# Its default of 10 would cut a long script short.
MAX_TURNS = 100


async def main(model_url, bridge_url, *flags):
    server_options, run_options = {"client_session_timeout_seconds": CALL_TIMEOUT}, {"max_turns": MAX_TURNS}
    if "--defaults" in flags:
        server_options, run_options = {}, {}
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=model_url, api_key="unused"))
    async with MCPServerStreamableHttp({"url": bridge_url}, **server_options) as bridge:
        agent = Agent(name="tests", model=model, mcp_servers=[bridge])
        result = await Runner.run(agent, "Use the tools.", **run_options)
    print(result.final_output)


asyncio.run(main(*sys.argv[1:]))
