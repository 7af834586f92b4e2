"""Real plugin processes, reached over gRPC as the bridge reaches them."""

import json
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest

from harness import WAIT
from harness.programs import Program
from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceStub

SPECIMEN = Path(__file__).with_name("specimen.py")
CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.http2.bdp_probe", 0),
]


class PluginProcess(Program):
    def __init__(self, script, address, env, stdin=subprocess.DEVNULL):
        super().__init__([sys.executable, script], {"PLUGBRIDGE_ADDRESS": address, **env}, stdin=stdin)
        self.address = address
        self.lines = self.log.items
        self._channel = grpc.insecure_channel(address or "unix:unused", CHANNEL_OPTIONS)
        self.stub = PluginServiceStub(self._channel)

    def describe(self, known_revision="", **options):
        request = pb.DescribeRequest(known_revision=known_revision)
        return self.stub.Describe(request, wait_for_ready=True, timeout=WAIT, **options)

    @staticmethod
    def request(tool, **arguments):
        call_id = uuid.uuid4().hex
        caller = pb.Caller(tenant_id="acme", user_id="ada", session_id="chat", correlation_id=call_id)
        target = pb.ToolCall(name=tool, arguments_json=json.dumps(arguments))
        return pb.InvokeRequest(call_id=call_id, caller=caller, tool=target)

    def invoke(self, request, timeout=WAIT, **options):
        return self.stub.Invoke(request, timeout=timeout, **options)

    def call(self, tool, **arguments):
        return self.invoke(self.request(tool, **arguments))

    def stream(self, request, timeout=WAIT, **options):
        return self.stub.InvokeStream(pb.InvokeStreamRequest(call=request), timeout=timeout, **options)

    def still_running(self, request):
        return self.stub.Cancel(pb.CancelRequest(call_id=request.call_id), timeout=WAIT).still_running

    def close(self):
        self._channel.close()
        self.process.kill()
        self.wait()


@pytest.fixture(scope="module")
def launch():
    """Starts plugins, the specimen by default, which last until the module's tests end."""
    with ExitStack() as stack:
        # A socket's path must be short, whatever TMPDIR is.
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))

        def start(script=SPECIMEN, address=None, stdin=subprocess.DEVNULL, **env):
            address = f"unix:{folder}/{uuid.uuid4().hex[:8]}" if address is None else address
            plugin = PluginProcess(script, address, env, stdin)
            stack.callback(plugin.close)
            return plugin

        yield start


@pytest.fixture(scope="module")
def specimen(launch):
    plugin = launch()
    plugin.describe()
    return plugin
