"""Bulky JSON stays text in the bridge, and every rule still holds for it."""

import json

import pytest

from harness import MODERN
from harness.bridge import plugbridge, plugin
from harness.programs import eventually
from harness.rpc import Pending

ROWS = [[number, 2**70 + number, {"name": f'чай "{number}"\n'}] for number in range(2000)]
NUMBERS = [10**9] * 5000
PADDING = json.dumps(NUMBERS)


def send_text(client, tool, arguments):
    """Calls with arguments that a JSON library would not write."""
    message = client.message("tools/call", {"name": tool, "arguments": "HERE"})
    client.write(json.dumps(message).replace('"HERE"', arguments).encode() + b"\n")
    return Pending(client, message["id"])


def test_it_passes_unchanged_both_ways(any_client):
    result = any_client.call("good__echo", value=ROWS).result()
    assert result["structuredContent"] == json.loads(result["content"][0]["text"]) == {"value": ROWS}


def test_it_passes_in_a_json_response_and_at_the_command_line(host):
    bridge = host(plugin("good") + "[http]\njson_response = true")
    assert bridge.client(MODERN).call("good__echo", value=ROWS).value() == {"value": ROWS}
    arguments = json.dumps({"value": ROWS})
    done = plugbridge("call", "good__echo", "-", "--from", bridge.config, "--json", input=arguments)
    assert json.loads(done.stdout)["structuredContent"] == {"value": ROWS}


def test_chunks_pass_and_are_joined(client):
    call = client.call("good__stream", pieces=[ROWS, [1]])
    assert call.value() == {"chunks": [ROWS, [1]]}
    assert [each["_meta"]["plugbridge/chunk"] for each in call.progress()] == [ROWS, [1]]


def test_it_is_validated_and_repaired(client):
    numbers = list(range(20_000))
    assert client.call("good__add", numbers=numbers).value() == {"result": sum(numbers)}
    assert client.call("good__add", numbers=json.dumps(numbers)).value() == {"result": sum(numbers)}
    assert (
        "numbers[20000]: expected integer"
        in client.call("good__add", numbers=[*numbers, "x"]).error()["error"]
    )


@pytest.mark.parametrize("padding", ["0", PADDING], ids=["small", "bulky"])
@pytest.mark.parametrize(
    ("value", "as_argument", "as_result"),
    [
        ("[" * 126 + "]" * 126, None, None),
        ("[" * 127 + "]" * 127, "too_large", "too_large"),
        ("NaN", "invalid_argument", "invalid_response"),
        ("1e999", "invalid_argument", "invalid_response"),
    ],
    ids=["deep", "too deep", "NaN", "infinite"],
)
def test_depth_and_numbers_are_checked(connect, padding, value, as_argument, as_result):
    client, text = connect("stdio", MODERN), f'{{"value": [{padding}, {value}]}}'
    for call, code in (
        (send_text(client, "good__echo", text), as_argument),
        (client.call("unruly__raw", text=text), as_result),
    ):
        if code:
            assert call.error()["code"] == code
        else:
            assert call.value() == json.loads(text)


def test_a_plugin_gets_only_the_repeated_key_that_was_validated(connect):
    call = send_text(
        connect("stdio", MODERN), "unruly__verbatim", f'{{"a": "bad", "pad": {PADDING}, "a": 1}}'
    )
    assert "bad" not in call.value()


def test_a_result_cannot_break_a_line(client):
    assert client.call("unruly__raw", text=f'\n {{"pad":\r\n\n{PADDING}}}').value() == {"pad": NUMBERS}


def test_guardrails_see_it_both_ways(host):
    rules = [
        f'[[guardrails]]\nkind = "pattern"\naction = "redact"\non = ["{on}"]\npatterns = ["{on}"]\n'
        for on in ("arguments", "results")
    ]
    client = host(plugin("good") + "".join(rules)).client()
    result = client.call("good__echo", value=[ROWS, "arguments", "results"]).result()
    expected = {"value": [ROWS, "[redacted]", "[redacted]"]}
    assert result["structuredContent"] == json.loads(result["content"][0]["text"]) == expected


def test_an_overlong_uri_is_refused(connect):
    error = (
        connect("stdio", MODERN).read("plugbridge://plugins/good/notes/" + "x" * 70_000).response()["error"]
    )
    assert error["data"]["code"] == "too_large"


def test_countless_values_outside_the_arguments_are_refused_but_not_as_text(client):
    assert "20,000 values" in str(client.call("good__same", {"junk": [0] * 30_000}, text="").response())
    assert client.call("good__same", {"junk": '\\"[' * 30_000}, text="served").value() == "served"


def test_headers_are_still_compared_with_bulky_arguments_and_nobody_else_can_pack_them(host):
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    extra = json.dumps([{"name": "verbatim2", "input_schema_json": json.dumps(schema)}])
    bridge = host(plugin("unruly", settings=f"env.EXTRA_TOOLS = {json.dumps(extra)}"))
    client = bridge.client(MODERN, {"Mcp-Param-Region": "eu"})
    client.tools()
    assert json.loads(client.call("unruly__verbatim2", region="eu", rows=ROWS).value())["rows"] == ROWS
    assert client.call("unruly__verbatim2", region="us", rows=ROWS).response()["error"]["code"] == -32020
    forged = {"plugbridge/argumentsJson": '{"region": "us"}'}
    assert json.loads(bridge.client(MODERN).call("unruly__verbatim2", **forged).value()) == forged


def test_a_user_whose_results_wait_for_workers_is_refused_before_they_pile_up(serve):
    bridge = serve(plugin("costly", settings='timeout = "30s"') + '[limits]\nqueue_size = "100KB"')
    client = bridge.client(MODERN)
    slow = json.dumps([10**4299 + number for number in range(200)])
    waiting = client.call("costly__choices_result", value=slow)
    eventually(lambda: client.call("costly__anything", value=1).result().get("isError"))
    error = client.call("costly__anything", value=1).error()
    assert (error["code"], error["may_have_run"]) == ("overloaded", False)
    waiting.cancel()
    eventually(lambda: not client.call("costly__anything", value=1).result().get("isError"))
