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


@pytest.mark.anyio
@pytest.mark.parametrize("era", ERAS)
async def test_the_official_client_is_asked_until_the_plugin_has_its_answers(shared, era):
    asked, answers = [], [{}, {"name": "lower case"}, {"name": "Ada", "age": 36}, None]

    async def elicit(context, params):
        asked.append(params.message)
        content = answers.pop(0)
        return ElicitResult(action="decline" if content is None else "accept", content=content)

    async def sample(context, params):
        return CreateMessageResult(role="assistant", model="m", content={"type": "text", "text": "Hi."})

    async def roots(context):
        return ListRootsResult(roots=[{"uri": "file:///notes"}])

    async with connect(
        shared, era, elicitation_callback=elicit, sampling_callback=sample, list_roots_callback=roots
    ) as client:
        assert (await client.call_tool("good__erase", {"what": "it"})).content[0].text == "Ada (36) erased it"
        assert asked == ["Erase it?", "Who are you?", "Who are you?"]
        assert (await client.call_tool("good__erase", {"what": "it"})).content[0].text == "kept"
        assert (await client.call_tool("good__consult")).content[0].text == "Hi. ['file:///notes']"
        answers += [{}] * 10
        assert (await client.call_tool("good__nag")).meta[ERROR]["code"] == "too_many_rounds"
        assert answers == []

    async with connect(shared, era, sampling_callback=sample) as client:
        with pytest.raises(MCPError) as refusal:
            await client.call_tool("good__consult")
        assert (refusal.value.code, refusal.value.data["requiredCapabilities"]) == (-32021, {"roots": {}})


def erase(client, what="it", **resume):
    return client.request("tools/call", {"name": "good__erase", "arguments": {"what": what}, **resume})


def question(result):
    ((key, request),) = result["inputRequests"].items()
    return key, request["params"]["message"]


def test_only_sealed_state_makes_a_confirmation_and_bridges_can_share_the_key(serve, shared):
    def bridge(*keys):
        return serve(plugin("good") + f"[state]\nseal_keys = {list(keys)}", "stdio").client(
            MODERN, capabilities=FORMS
        )

    first, rotated = bridge("a" * 32), bridge("b" * 32, "a" * 32)
    asked = erase(first).result()
    key, _ = question(asked)
    answer = {"inputResponses": {key: YES}}
    sealed = {**answer, "requestState": asked["requestState"]}

    assert question(erase(first, **answer).result())[1] == "Erase it?"
    assert question(erase(rotated, **sealed).result())[1] == "Who are you?"
    for refused in (
        erase(first, "everything", **sealed),
        erase(first, **answer, requestState=asked["requestState"][:-4] + "AAAA"),
        erase(shared.client(MODERN, capabilities=FORMS), **sealed),
    ):
        assert refused.response()["error"]["code"] == -32602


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
        assert refused.response()["error"]["data"]["requiredCapabilities"] == needs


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
