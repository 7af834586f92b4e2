"""Real plugin processes, reached over gRPC as the bridge reaches them."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest

from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceStub

SPECIMEN = Path(__file__).with_name("specimen.py")
# Only a failing test waits this long.
WAIT = 20
CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.http2.bdp_probe", 0),
]


class PluginProcess:
    def __init__(self, script, address, env):
        self.address = address
        self.lines = []
        self._printed = threading.Condition()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "PLUGBRIDGE_"))}
        self.process = subprocess.Popen(
            [sys.executable, script],
            env={**inherited, "PLUGBRIDGE_ADDRESS": address, **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._channel = grpc.insecure_channel(address or "unix:unused", CHANNEL_OPTIONS)
        self.stub = PluginServiceStub(self._channel)

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                with self._printed:
                    self.lines.append(line.rstrip("\n"))
                    self._printed.notify_all()

    def line_with(self, *parts):
        def find():
            return next((line for line in self.lines if all(part in line for part in parts)), None)

        with self._printed:
            line = self._printed.wait_for(find, WAIT)
        assert line, f"no line has {parts}: {self.lines}"
        return line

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

    def wait(self):
        status = self.process.wait(WAIT)
        self._reader.join(WAIT)
        return status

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

        def start(script=SPECIMEN, address=None, **env):
            address = f"unix:{folder}/{uuid.uuid4().hex[:8]}" if address is None else address
            plugin = PluginProcess(script, address, env)
            stack.callback(plugin.close)
            return plugin

        yield start


@pytest.fixture(scope="module")
def specimen(launch):
    plugin = launch()
    plugin.describe()
    return plugin
