"""A plugin that asks the client: written once, served to both eras."""

import pytest
from mcp import Client, MCPError
from mcp_types import CreateMessageResult, ElicitResult, ListRootsResult

from harness import ERAS, LEGACY, MODERN, PLUGINS, WAIT
from harness.bridge import plugbridge, plugin
from harness.rpc import ERROR

FORMS = {"elicitation": {}}
YES = {"action": "accept", "content": {}}


def connect(shared, era, **callbacks):
    return Client(shared.url, mode="legacy" if era == LEGACY else era, read_timeout_seconds=WAIT, **callbacks)


class Person:
    """Fills in forms with the given answers, in order. None declines."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def elicit(self, context, params):
        self.asked.append(params.message)
        content = self.answers.pop(0)
        return ElicitResult(action="decline" if content is None else "accept", content=content)


async def sample(context, params):
    return CreateMessageResult(role="assistant", model="m", content={"type": "text", "text": "Hi."})


async def roots(context):
    return ListRootsResult(roots=[{"uri": "file:///notes"}])


@pytest.mark.anyio
@pytest.mark.parametrize("era", ERAS)
async def test_the_official_client_is_asked_until_the_plugin_has_its_answers(shared, era):
    person = Person({}, {"name": "lower case"}, {"name": "Ada", "age": 36})
    async with connect(shared, era, elicitation_callback=person.elicit) as client:
        assert (await client.call_tool("good__erase", {"what": "it"})).content[0].text == "Ada (36) erased it"
    assert person.asked == ["Erase it?", "Who are you?", "Who are you?"]


@pytest.mark.anyio
@pytest.mark.parametrize("era", ERAS)
async def test_a_declined_confirmation_reaches_the_plugin(shared, era):
    async with connect(shared, era, elicitation_callback=Person(None).elicit) as client:
        assert (await client.call_tool("good__erase", {"what": "it"})).content[0].text == "kept"


@pytest.mark.anyio
@pytest.mark.parametrize("era", ERAS)
async def test_a_plugin_can_ask_for_a_sample_and_the_roots_at_once(shared, era):
    async with connect(shared, era, sampling_callback=sample, list_roots_callback=roots) as client:
        assert (await client.call_tool("good__consult")).content[0].text == "Hi. ['file:///notes']"


@pytest.mark.anyio
@pytest.mark.parametrize("era", ERAS)
async def test_a_plugin_that_never_stops_asking_is_cut_off_after_ten_rounds(shared, era):
    person = Person(*[{}] * 10)
    async with connect(shared, era, elicitation_callback=person.elicit) as client:
        assert (await client.call_tool("good__nag")).meta[ERROR]["code"] == "too_many_rounds"
    assert person.answers == []


@pytest.mark.anyio
async def test_an_older_client_that_cannot_be_asked_gets_an_error_for_its_model(shared):
    async with connect(shared, LEGACY, sampling_callback=sample) as client:
        error = (await client.call_tool("good__consult")).meta[ERROR]
    assert (error["code"], error["details"]) == ("missing_capability", {"roots": {}})


@pytest.mark.anyio
async def test_a_stateless_client_is_told_which_capability_it_lacks(shared):
    async with connect(shared, MODERN, sampling_callback=sample) as client:
        with pytest.raises(MCPError) as refusal:
            await client.call_tool("good__consult")
    assert (refusal.value.code, refusal.value.data["requiredCapabilities"]) == (-32021, {"roots": {}})


def erase(client, what="it", **resume):
    return client.request("tools/call", {"name": "good__erase", "arguments": {"what": what}, **resume})


def question(result):
    ((key, request),) = result["inputRequests"].items()
    return key, request["params"]["message"]


def sealing_with(host, *keys):
    bridge = host(plugin("good") + f"[state]\nseal_keys = {list(keys)}")
    return bridge.client(MODERN, capabilities=FORMS)


@pytest.fixture
def first(host):
    return sealing_with(host, "a" * 32)


@pytest.fixture
def confirmed(first):
    """The parameters that answer the first bridge's first question with yes."""
    asked = erase(first).result()
    key, _ = question(asked)
    return {"inputResponses": {key: YES}, "requestState": asked["requestState"]}


def test_an_answer_without_sealed_state_confirms_nothing(first, confirmed):
    assert question(erase(first, inputResponses=confirmed["inputResponses"]).result())[1] == "Erase it?"


def test_a_bridge_that_still_has_the_old_key_accepts_sealed_state(host, confirmed):
    rotated = sealing_with(host, "b" * 32, "a" * 32)
    assert question(erase(rotated, **confirmed).result())[1] == "Who are you?"


def test_sealed_state_is_refused_for_other_arguments(first, confirmed):
    assert erase(first, "everything", **confirmed).response()["error"]["code"] == -32602


def test_altered_state_is_refused(first, confirmed):
    confirmed["requestState"] = confirmed["requestState"][:-4] + "AAAA"
    assert erase(first, **confirmed).response()["error"]["code"] == -32602


def test_a_bridge_without_the_key_refuses_sealed_state(shared, confirmed):
    assert erase(shared.client(MODERN, capabilities=FORMS), **confirmed).response()["error"]["code"] == -32602


def test_an_older_client_cannot_volunteer_an_answer(shared):
    key, _ = question(erase(shared.client(MODERN, capabilities=FORMS)).result())
    client = shared.client(LEGACY, capabilities=FORMS)
    call = erase(client, inputResponses={key: YES})
    asked = client.hear("elicitation/create")
    client.send({"jsonrpc": "2.0", "id": asked["id"], "error": {"code": -1, "message": "No window."}})
    assert call.error()["code"] == "unanswered"


def test_the_deadline_starts_afresh_after_a_persons_thinking(shared):
    client = shared.client(LEGACY, capabilities=FORMS)
    call = client.call("good__erase", {"plugbridge/timeoutMs": 700}, what="it")
    asked = client.hear("elicitation/create")
    client.call("good__wait", tag="thinking", seconds=0.8).value()
    client.send({"jsonrpc": "2.0", "id": asked["id"], "result": {"action": "decline"}})
    assert call.value() == "kept"


@pytest.mark.parametrize("era", ERAS)
def test_only_valid_questions_of_a_declared_kind_reach_the_client(shared, era):
    client = shared.client(era, capabilities={"elicitation": {}, "sampling": {}})

    def ask(method, **params):
        return client.call("good__ask_raw", method=method, params=params)

    assert ask("tools/call").error()["code"] == "invalid_response"
    assert ask("elicitation/create", message=5).error()["code"] == "invalid_response"
    for refused, needs in (
        (
            ask("elicitation/create", mode="url", url="https://example.com", message="Go"),
            {"elicitation": {"url": {}}},
        ),
        (ask("sampling/createMessage", messages=[], maxTokens=1, tools=[]), {"sampling": {"tools": {}}}),
    ):
        if era == MODERN:
            assert refused.response()["error"]["data"]["requiredCapabilities"] == needs
        else:
            assert refused.error()["details"] == needs


@pytest.mark.parametrize(
    ("typed", "printed"), [("maybe\ny\nAda\nold\n36\n", "Ada (36) erased it\n"), ("", "kept\n")]
)
def test_the_call_command_asks_at_the_terminal(typed, printed):
    done = plugbridge("call", "good__erase", '{"what": "it"}', "--from", PLUGINS / "good.py", input=typed)
    assert done.stdout == printed
    assert "Erase it?" in done.stderr


FORM = """
from pydantic import BaseModel, Field
from plugbridge_kit import Context, Plugin

plugin = Plugin("form")

class Order(BaseModel):
    cups: int = Field(2, ge=1, le=5)

@plugin.tool
async def order(ctx: Context):
    return "ordered" if await ctx.elicit(Order, "How many?") else "nothing"

plugin.run()
"""


@pytest.mark.parametrize(("typed", "printed"), [("", "nothing\n"), ("\n", "ordered\n"), ("3", "ordered\n")])
def test_the_end_of_input_does_not_accept_a_form(tmp_path, typed, printed):
    (tmp_path / "form.py").write_text(FORM)
    done = plugbridge("call", "form__order", "--from", tmp_path / "form.py", input=typed)
    assert done.stdout == printed
    assert "(from 1, up to 5)" in done.stderr
