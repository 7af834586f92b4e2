"""A bare gRPC echo, with no kit and no bridge."""

import sys

import grpc
import msgspec
import uvloop

from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1 import plugin_pb2_grpc


class Echo(plugin_pb2_grpc.PluginServiceServicer):
    async def Invoke(self, request, context):
        text = msgspec.json.decode(request.tool.arguments_json)["text"]
        return pb.InvokeResponse(result=pb.CallResult(content=[pb.Content(text=text)]))


async def main():
    server = grpc.aio.server()
    plugin_pb2_grpc.add_PluginServiceServicer_to_server(Echo(), server)
    server.add_insecure_port(sys.argv[1])
    await server.start()
    await server.wait_for_termination()


uvloop.run(main())
