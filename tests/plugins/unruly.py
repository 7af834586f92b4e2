"""A plugin on bare grpcio with many ways to misbehave, chosen by tool or by $MODE."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import grpc

from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1 import plugin_pb2_grpc

MODE = os.environ.get("MODE", "")
ANYTHING = '{"type": "object"}'
TOOLS = {}
CLAIMS = set()
EXTRAS = json.loads(os.environ.get("EXTRA_TOOLS", "[]"))


def tool(**fields):
    """Publishes the function twice: the name ending in _safe is declared idempotent."""

    def publish(function):
        for name, safe in ((function.__name__, False), (f"{function.__name__}_safe", True)):
            hints = pb.ToolHints(idempotent=safe)
            TOOLS[name] = function, pb.Tool(name=name, input_schema_json=ANYTHING, hints=hints, **fields)
        return function

    return publish


def answer(value):
    return pb.InvokeResponse(result=pb.CallResult(value_json=json.dumps(value)))


@tool()
async def inspect(context):
    return answer({"pid": os.getpid(), "metadata": dict(context.invocation_metadata())})


@tool()
async def status(context, code, pad=""):
    await context.abort(grpc.StatusCode[code], "as asked")


@tool()
async def raw(context, text, pad=""):
    return pb.InvokeResponse(result=pb.CallResult(value_json=text))


@tool()
async def verbatim(context):
    """Answers with the text of its arguments; see Invoke."""


@tool()
async def fail(context, **fields):
    return pb.InvokeResponse(error=pb.CallError(**fields))


@tool()
async def nothing(context):
    return pb.InvokeResponse()


@tool(output_schema_json='{"type": "object", "required": ["count"]}')
async def off_schema(context):
    return answer({"other": 1})


@tool(streaming=True)
async def unfinished(context):
    await context.write(pb.InvokeStreamResponse())
    await context.write(pb.InvokeStreamResponse(chunk=pb.Chunk(text="so far")))


@tool()
async def hang(context, tag=""):
    print(f"hanging {tag} in {os.getpid()}")
    await asyncio.Event().wait()


@tool()
async def crash(context):
    print("about to crash")
    os._exit(7)


@tool()
async def spawn(context):
    return answer({"pid": subprocess.Popen(["sleep", "300"]).pid})


@tool()
async def crash_once(context, flag):
    if not Path(flag).exists():
        Path(flag).touch()
        os._exit(7)
    return answer("recovered")


@tool(streaming=True)
async def stream_then_crash(context):
    await context.write(pb.InvokeStreamResponse(chunk=pb.Chunk(text="so far")))
    await asyncio.sleep(0.1)
    os._exit(7)


@tool()
async def block(context, seconds):
    """Stops the whole event loop, Describe included."""
    print(f"blocking in {os.getpid()}")
    time.sleep(seconds)
    return answer({"pid": os.getpid()})


@tool()
async def ignore_cancel(context):
    CLAIMS.add("still running")
    await asyncio.Event().wait()


@tool()
async def record(context, tag, seconds=0):
    """Leaves proof that it ran."""
    with Path("journal").open("a") as journal:
        journal.write(f"{tag}\n")
    await asyncio.sleep(seconds)
    return answer({"tag": tag})


@tool(streaming=True)
async def record_streaming(context, tag, seconds=0):
    await context.write(pb.InvokeStreamResponse(chunk=pb.Chunk(text=tag)))
    return await record(context, tag, seconds)


class Service:
    async def Describe(self, request, context):
        if MODE == "refuse-describe":
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "postgres://admin:hunter2@db is down")
        return pb.DescribeResponse(
            name="unruly",
            tools=[*(described for _, described in TOOLS.values()), *(pb.Tool(**extra) for extra in EXTRAS)],
            resources=[pb.Resource(uri="test://absolute")],
        )

    async def Invoke(self, request, context):
        if request.HasField("llm"):
            # In hex, since the bridge takes its tokens out of what a plugin prints.
            print(f"llm {request.llm.address} {request.llm.token.encode().hex()}")
        if request.tool.name.startswith("verbatim"):
            return answer(request.tool.arguments_json)
        function, _ = TOOLS.get(request.tool.name, TOOLS["inspect"])
        return await function(context, **json.loads(request.tool.arguments_json))

    async def InvokeStream(self, request, context):
        if done := await self.Invoke(request.call, context):
            await context.write(pb.InvokeStreamResponse(done=done))

    async def Cancel(self, request, context):
        print(f"cancel {pb.CancelReason.Name(request.reason)} {request.correlation_id} in {os.getpid()}")
        return pb.CancelResponse(still_running=bool(CLAIMS))


async def main():
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    if MODE != "other-service":
        plugin_pb2_grpc.add_PluginServiceServicer_to_server(Service(), server)
    server.add_insecure_port(os.environ["PLUGBRIDGE_ADDRESS"])
    await server.start()
    print(f"unruly serves in {os.getpid()}")
    await server.wait_for_termination()


if MODE == "exit" or Path("broken").exists():
    print("cannot open the database", file=sys.stderr)
    sys.exit(3)
if MODE == "never-listen":
    time.sleep(300)
if MODE == "ignore-term":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if __name__ == "__main__":
    asyncio.run(main())
