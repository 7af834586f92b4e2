"""A whole plugin on bare grpcio, without the kit: Describe and Invoke, as any language would write them."""

import hmac
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1 import plugin_pb2_grpc

# Declared to the bridge, which queues further calls.
MAX_CALLS = 8
# Keeps Describe, the bridge's health probe, answered while every call is busy.
SPARE_THREADS = 2

WORD_COUNT = pb.Tool(
    name="word_count",
    description="Count the words and characters in a text.",
    input_schema_json=json.dumps(
        {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    ),
    hints=pb.ToolHints(read_only=True),
)


def check_secret(context: grpc.ServicerContext) -> None:
    """Any local user can reach a TCP port, so the bridge proves itself with a secret."""
    secret = os.environ.get("PLUGBRIDGE_SECRET", "")
    offered = str(dict(context.invocation_metadata()).get("plugbridge-secret", ""))
    if secret and not hmac.compare_digest(offered.encode(), secret.encode()):
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "plugbridge-secret is missing or wrong")


class WordCounter:
    def Describe(self, request: pb.DescribeRequest, context: grpc.ServicerContext) -> pb.DescribeResponse:
        check_secret(context)
        return pb.DescribeResponse(name="bare", tools=[WORD_COUNT], max_concurrency=MAX_CALLS)

    def Invoke(self, request: pb.InvokeRequest, context: grpc.ServicerContext) -> pb.InvokeResponse:
        check_secret(context)
        if request.tool.name != WORD_COUNT.name:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "no such target")
        # The bridge has checked the arguments against the schema.
        text = json.loads(request.tool.arguments_json)["text"]
        if not text.strip():
            # A call that fails still ends with status OK.
            return pb.InvokeResponse(error=pb.CallError(code="empty_text", message="The text is empty."))
        counts = {"words": len(text.split()), "characters": len(text)}
        return pb.InvokeResponse(result=pb.CallResult(value_json=json.dumps(counts)))

    def InvokeStream(self, request: object, context: grpc.ServicerContext) -> None:
        check_secret(context)
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "no tool streams")

    def Cancel(self, request: object, context: grpc.ServicerContext) -> None:
        check_secret(context)
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "calls are too short to cancel")


def main() -> None:
    address = os.environ.get("PLUGBRIDGE_ADDRESS")
    if not address:
        sys.exit(f"PLUGBRIDGE_ADDRESS is not set. Try: plugbridge list {sys.argv[0]}")
    server = grpc.server(ThreadPoolExecutor(MAX_CALLS + SPARE_THREADS), options=[("grpc.so_reuseport", 0)])
    plugin_pb2_grpc.add_PluginServiceServicer_to_server(WordCounter(), server)  # type: ignore[arg-type]
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
