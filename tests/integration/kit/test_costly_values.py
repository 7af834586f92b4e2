"""A value that is costly to check holds up only its own call, and only while that call lasts."""

import importlib.util
import json
import sys
from pathlib import Path

import grpc
import pydantic
import pytest

from harness import WAIT
from harness.programs import eventually
from plugbridge_kit.testing import Harness
from plugbridge_proto.v1 import plugin_pb2 as pb

SCRIPT = Path(__file__).with_name("costly.py")
# No machine gets through this many levels.
ENDLESS = 60


def nested(depth, leaf=1):
    for _ in range(depth):
        leaf = {"op": "negate", "of": leaf}
    return leaf


def tool(name, **arguments):
    return {"tool": pb.ToolCall(name=name, arguments_json=json.dumps(arguments))}


def costly_target(kind, tag):
    texts = {"tag": tag, "tree": json.dumps(nested(ENDLESS))}
    return {
        "arguments": tool("evaluate", tag=tag, tree=nested(ENDLESS)),
        "result": tool("grow", tag=tag, depth=ENDLESS),
        "prompt": {"prompt": pb.PromptGet(name="explain", arguments=texts)},
        "resource": {"resource": pb.ResourceRead(uri="trees/{tag}/{tree}", variables=texts)},
        # Each word stays under the limit on backtracks, which would end the whole check early.
        "pattern": tool("match", words=["a" * 15 + "!"] * 20_000),
        "anyOf errors": tool("raw", tree=nested(ENDLESS, "bad")),
    }[kind]


@pytest.fixture(scope="module")
def costly(launch):
    plugin = launch(SCRIPT)
    plugin.describe()
    return plugin


@pytest.fixture(scope="module")
def module():
    spec = importlib.util.spec_from_file_location("costly", SCRIPT)
    # pydantic looks up forward references in sys.modules.
    sys.modules["costly"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    yield vars(module)
    del sys.modules["costly"]


@pytest.mark.parametrize("kind", ["arguments", "result", "prompt", "resource", "pattern", "anyOf errors"])
def test_other_calls_are_answered_until_a_cancel_stops_the_work(costly, kind):
    tag = f"cancel-{kind.split()[0]}"
    request = pb.InvokeRequest(call_id=tag, caller={"correlation_id": tag}, **costly_target(kind, tag))
    pending = costly.stub.Invoke.future(request, timeout=WAIT)
    costly.line_with("call started", tag)
    if request.tool.name not in ("raw", "match"):
        costly.line_with(f"working on {tag}")

    assert costly.call("ping").result.content[0].text == "pong"
    assert costly.call("raw", ids=list(range(2000))).result.content[0].text == "fits"
    assert not pending.done()

    eventually(lambda: not costly.still_running(request))
    assert pending.result().error.code == "cancelled"
    assert not costly.lines_with("handler failed")


@pytest.mark.parametrize("kind", ["arguments", "result", "pattern"])
def test_the_deadline_stops_the_work(costly, kind):
    tag = f"deadline-{kind}"
    request = pb.InvokeRequest(call_id=tag, caller={"correlation_id": tag}, **costly_target(kind, tag))
    with pytest.raises(grpc.RpcError) as failure:
        costly.invoke(request, timeout=0.5)
    assert failure.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    costly.line_with("call ended", tag)


def test_a_deep_value_still_passes_there_and_back(costly):
    reply = costly.call("evaluate", tag="deep", tree=nested(15))
    assert json.loads(reply.result.value_json) == nested(15)
    assert costly.call("grow", tag="deep", depth=13).result.value_json.count('"right":1') == 13


def test_a_strict_model_is_still_filled_from_json(costly):
    tree = {"op": "add", "of": ["2024-02-29", 1]}
    assert json.loads(costly.call("evaluate", tag="strict", tree=tree).result.value_json) == tree
    assert (
        costly.call("evaluate", tag="strict", tree={"op": "add", "of": "1"}).error.code == "invalid_argument"
    )


@pytest.mark.parametrize("tree", [{"op": "add", "of": [{}]}, nested(10, "bad")], ids=["loop", "thread"])
def test_the_problems_are_those_that_pydantic_finds(costly, module, tree):
    with pytest.raises(pydantic.ValidationError) as failure:
        pydantic.TypeAdapter(module["Add"] | module["Negate"]).validate_json(json.dumps(tree))
    problems = [f"tree.{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in failure.value.errors()]
    if len(problems) > 20:
        problems[20:] = [f"and {len(problems) - 20} more"]
    message = costly.call("evaluate", tag="bad", tree=tree).error.message
    assert message == "Invalid arguments. " + "; ".join(problems)


def test_errors_that_would_fill_memory_end_in_a_refusal(costly):
    error = costly.call("evaluate", tag="huge", tree=nested(ENDLESS, "bad")).error
    assert error.code == "invalid_argument"
    assert "less deeply nested" in error.message


def test_unique_items_are_checked_in_linear_time(costly):
    # Comparing every pair of these would take many times the call's deadline.
    ids = [2**64 + n for n in range(40_000)]
    assert costly.call("raw", ids=ids).result.content[0].text == "fits"
    assert costly.call("raw", ids=[*ids, ids[-1]]).error.code == "invalid_argument"


def test_unique_items_are_compared_as_json_values(costly):
    assert costly.call("raw", ids=[1, True, "1"]).result.content[0].text == "fits"
    message = costly.call("raw", ids=[1, 1.0]).error.message
    assert message == "Invalid arguments. ids: [1,1.0] has non-unique elements"


def test_a_worker_refuses_bad_arguments_by_path(costly):
    error = costly.call("raw", ids=[*range(2000), 0]).error
    assert error.code == "invalid_argument"
    assert error.message.startswith("Invalid arguments. ids: [0,1,2,")


@pytest.mark.anyio
async def test_a_form_answer_that_is_too_costly_is_asked_for_again(module):
    answers = [{"tree": json.dumps(nested(depth))} for depth in (ENDLESS, 1)]
    async with Harness(module["plugin"]) as harness:
        reply = await harness.call("fill", answers=answers)
    assert (reply.text, len(reply.questions)) == ("negate", 2)
