"""The cases about RPCs that run none of the plugin's tools."""

import os

from grpc import StatusCode
from grpc.aio import AioRpcError
from grpc.aio import Call as RpcCall

from plugbridge.check.findings import Verdict, report, status_of
from plugbridge.check.subject import CALLER, RPC_TIMEOUT, Subject
from plugbridge_proto.v1 import plugin_pb2 as pb

UNKNOWN = "plugbridge-check-unknown"
# A plugin may claim gigabytes. This is several times what the bridge sends by default.
MAX_TRIED_BYTES = 64 * 1024 * 1024
# The tag and the length of the one field that carries the padding.
PADDING_OVERHEAD = 6
# On a busy machine, so many bytes take longer than RPC_TIMEOUT. The case is not about speed.
LARGE_RPC_TIMEOUT = 60.0


def request_for(**target: object) -> pb.InvokeRequest:
    caller = pb.Caller(tenant_id=CALLER.tenant, user_id=CALLER.user, correlation_id=CALLER.correlation_id)
    return pb.InvokeRequest(call_id=os.urandom(16).hex(), caller=caller, **target)  # type: ignore[arg-type]


def _unknown_tool() -> pb.InvokeRequest:
    return request_for(tool=pb.ToolCall(name=UNKNOWN, arguments_json="{}"))


async def secret(subject: Subject) -> None:
    if not subject.secret:
        raise Verdict("skip", "Only a plugin launched on TCP gets a secret")
    stub, problems = subject.stub, []
    for offered in (None, "x" * len(subject.secret), subject.secret[:-1]):
        metadata = () if offered is None else (("plugbridge-secret", offered),)
        rpcs: dict[str, RpcCall] = {
            "Describe": stub.Describe(pb.DescribeRequest(), timeout=RPC_TIMEOUT, metadata=metadata),
            "Invoke": stub.Invoke(_unknown_tool(), timeout=RPC_TIMEOUT, metadata=metadata),
            "Cancel": stub.Cancel(pb.CancelRequest(call_id=UNKNOWN), timeout=RPC_TIMEOUT, metadata=metadata),
        }
        codes = {name: await rpc.code() for name, rpc in rpcs.items()}
        if any(tool.streaming for tool in subject.manifest.tools):
            failure = (await subject.exchange(_unknown_tool(), True, RPC_TIMEOUT, metadata)).failure
            codes["InvokeStream"] = failure.code() if failure else StatusCode.OK
        if codes["Cancel"] is StatusCode.UNIMPLEMENTED:
            del codes["Cancel"]
        problems += [
            f"{name} answered {code.name} to {'no' if offered is None else 'a wrong'} secret"
            for name, code in codes.items()
            if code is not StatusCode.UNAUTHENTICATED
        ]
    report(
        "fail",
        problems,
        'If $PLUGBRIDGE_SECRET is set, first answer UNAUTHENTICATED to any RPC whose "plugbridge-secret" '
        "metadata differs. Any local user can reach a TCP port.",
    )


async def unknown_target(subject: Subject) -> None:
    trials = {
        "Invoke of an unknown tool": (_unknown_tool(), False),
        "InvokeStream of an unknown tool": (_unknown_tool(), True),
        "Invoke of an unknown resource": (request_for(resource=pb.ResourceRead(uri=UNKNOWN)), False),
        "Invoke of an unknown prompt": (request_for(prompt=pb.PromptGet(name=UNKNOWN)), False),
        "Invoke of a kind of target that the plugin does not know": (request_for(), False),
    }
    problems = []
    for what, (request, streaming) in trials.items():
        failure = (await subject.exchange(request, streaming, RPC_TIMEOUT)).failure
        if failure is None or failure.code() is not StatusCode.UNIMPLEMENTED:
            problems.append(f"{what} answered {status_of(failure)}")
    report(
        "fail", problems, "Answer with the gRPC status UNIMPLEMENTED to a target that you did not describe."
    )


async def cancel_unknown(subject: Subject) -> None:
    fix = "Answer OK with still_running false: a Cancel may come before its call, or after it."
    try:
        if await subject.still_running(UNKNOWN):
            raise Verdict("fail", "Cancel says that a call which was never made is still running", fix)
    except AioRpcError as error:
        if error.code() is StatusCode.UNIMPLEMENTED:
            raise Verdict("skip", "Cancel is not implemented, which is allowed") from None
        raise Verdict("fail", f"Cancel of an unknown call answered {status_of(error)}", fix) from None


async def message_size(subject: Subject) -> None:
    """Sends the bytes to Describe, since a server's limit covers all its RPCs and this one runs no tool."""
    size = min(subject.manifest.max_request_bytes, MAX_TRIED_BYTES)
    try:
        await subject.describe("x" * max(size - PADDING_OVERHEAD, 0), LARGE_RPC_TIMEOUT)
    except AioRpcError as error:
        raise Verdict(
            "fail",
            f"A request of {size:,} bytes, within max_request_bytes, got {status_of(error)}",
            "Raise the server's limit on received messages, which is 4 MiB until it is set, "
            "or put the true limit in max_request_bytes.",
        ) from None
