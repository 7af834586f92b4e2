"""The least that Python can do between HTTP and a plugin: no checks, no sessions, no log, and one tool."""

import asyncio
import os
import subprocess
import sys
import tempfile

import grpc
import msgspec
import uvicorn
import uvloop

from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceStub


def application(stub: PluginServiceStub):
    async def app(scope, receive, send) -> None:
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        request = msgspec.json.decode(b"".join(part.get("body", b"") for part in parts) or b"{}")
        result = {"tools": [{"name": "echo"}]}
        if request.get("method") == "tools/call":
            arguments = msgspec.json.encode(request["params"]["arguments"])
            call = pb.InvokeRequest(
                call_id=os.urandom(16).hex(), tool=pb.ToolCall(name="echo", arguments_json=arguments)
            )
            response = await stub.Invoke(call, wait_for_ready=True)
            result = {"content": [{"type": "text", "text": response.result.content[0].text}]}
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": request.get("id"), "result": result})
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    return app


async def main(program: str, port: str, _mode: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/plugin"
        plugin = subprocess.Popen([program], env={"PLUGBRIDGE_ADDRESS": address}, stdin=subprocess.DEVNULL)
        channel = grpc.aio.insecure_channel(address, [("grpc.default_authority", "localhost")])
        config = uvicorn.Config(
            application(PluginServiceStub(channel)), port=int(port), lifespan="off", log_level="error"
        )
        serving = asyncio.create_task(uvicorn.Server(config).serve())
        # The benchmark closes stdin before it sends TERM, which uvicorn would not let a clean-up survive.
        await asyncio.to_thread(sys.stdin.read)
        plugin.terminate()
        await serving


uvloop.run(main(*sys.argv[1:]))
