"""A number keeps its digits, whichever way it takes through the bridge."""

import json
import random
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import msgspec
import pytest
from msgspec import Raw

from harness import MODERN, rpc
from harness.bridge import plugin
from harness.in_process import command
from plugbridge.core import jsontext
from plugbridge.layers.approval import lay_out

AMOUNTS = ["12345678901234567.89", "19.90"]
PADDING = list(range(20_000))
encode = msgspec.json.Encoder(decimal_format="number").encode
loads = partial(json.loads, parse_float=Decimal)


def dumps(value):
    return encode(value).decode()


def random_numbers(count):
    chance = random.Random(1)

    def digits():
        return "".join(chance.choices("0000123456789", k=chance.randint(1, 25)))

    exponents = ["", "", "", "e-7", "E+200", "e-400"]
    return [
        Decimal(f"{chance.choice(['', '-'])}{int(digits())}.{digits()}{chance.choice(exponents)}")
        for _ in range(count)
    ]


NUMBERS = [*map(Decimal, [*AMOUNTS, "19.9", "5.0", "5.00", "-0.0", "1e2"]), *random_numbers(200)]


def same(got, sent):
    """`==` would take 19.9 for 19.90."""
    assert repr(got) == repr(sent)


@pytest.fixture(autouse=True)
def exact_clients(monkeypatch):
    monkeypatch.setattr(rpc, "json", SimpleNamespace(dumps=dumps, loads=loads))


@pytest.fixture(scope="module")
def bridge(host_for_module):
    number = {"type": "number", "minimum": 0.1, "maximum": 1e17, "multipleOf": 0.01}
    properties = {"$n": number, "whole": {"type": "integer"}, "choice": {"enum": [19.9, 0.1]}}
    properties["set"] = {"type": "array", "items": {"type": "number"}, "uniqueItems": True}
    schema = json.dumps({"type": "object", "properties": properties})
    extra = json.dumps([{"name": "verbatim2", "input_schema_json": schema}])
    return host_for_module(
        plugin("digits")
        + plugin(
            "unruly",
            settings=f"env.EXTRA_TOOLS = {json.dumps(extra)}",
        )
        + 'tools.raw_safe.preview = "2KB"\n'
        + plugin("later", "unruly", 'tools.raw.background = "required"\ntools.verbatim.approve = "caller"')
        + '[[guardrails]]\nkind = "pattern"\naction = "redact"\npatterns = ["hunter2"]\n'
        + '[toolsets.searched]\ninclude = ["*"]\nsearch = true\n'
        + '[tasks]\nwait = "1ms"\n'
    )


@pytest.mark.parametrize("padding", [[], PADDING, "x" * 40_000], ids=["small", "bulky", "long"])
def test_arguments_and_results_keep_their_digits(any_client, padding):
    value = {"numbers": NUMBERS, "pad": padding}
    same(loads(any_client.call("unruly__verbatim", **value).value()), value)
    result = any_client.call("unruly__raw", text=dumps(value)).result()
    same(result["structuredContent"], value)
    same(loads(result["content"][0]["text"]), value)


def test_a_call_in_a_batch_keeps_its_digits(bridge):
    client = bridge.client("2025-03-26")
    call = client.message("tools/call", {"name": "digits__pay", "arguments": {"amount": Decimal(AMOUNTS[0])}})
    response = client.exchange("POST", dumps([call]), headers={"Accept": "application/json"}).getresponse()
    assert loads(response.read())[0]["result"]["content"][0]["text"] == AMOUNTS[0]


@pytest.mark.parametrize("amount", AMOUNTS)
def test_a_decimal_parameter_gets_the_digits_that_were_sent(bridge, amount):
    assert bridge.client().call("digits__pay", amount=Decimal(amount)).value() == amount


@pytest.mark.parametrize("padding", [[], PADDING], ids=["small", "bulky"])
def test_through_redaction_renaming_repair_and_call_tool(bridge, padding):
    client = bridge.client(MODERN)
    client.tools()
    amount = Decimal(AMOUNTS[0])
    sent = {"_n": AMOUNTS[0], "numbers": NUMBERS, "secret": "hunter2", "pad": padding}
    expected = {"$n": amount, "numbers": NUMBERS, "secret": "[redacted]", "pad": padding}
    same(loads(client.call("unruly__verbatim2", **sent).value()), expected)

    searching = rpc.HttpClient(f"{bridge.url}/searched", MODERN)
    for arguments in (sent, dumps(sent)):
        call = searching.call("plugbridge__call_tool", name="unruly__verbatim2", arguments=arguments)
        same(loads(call.value()), expected)

    # The escape hides the secret from the guardrail until it is in the result.
    text = dumps({"numbers": NUMBERS, "secret": "hunter2", "pad": padding}).replace(
        "hunter2", "\\u0068unter2"
    )
    del expected["$n"]
    same(client.call("unruly__raw", text=text).value(), expected)


@pytest.mark.parametrize(
    ("name", "number", "problem"),
    [
        ("$n", "0.10", None),
        ("$n", "0.09999999999999999999", "less than the minimum"),
        ("$n", "100000000000000000.01", "greater than the maximum"),
        ("$n", "12345678901234567.891", "not a multiple"),
        ("whole", "5.0", None),
        ("whole", "5.00", None),
        ("whole", "12345678901234567.89", "expected integer, got number"),
        ("choice", "19.90", None),
        ("choice", "0.10000000000000000001", "not one of"),
        ("set", "[0.1,0.10000000000000000001]", None),
        ("set", "[1.5,1.50]", "non-unique"),
        ("set", "[5,5.00]", "non-unique"),
        ("set", "[12345678901234567.89,12345678901234567.890]", "non-unique"),
        ("other", "1e999", "out of range"),
        ("other", "1e-999999999", "out of range"),
        ("other", "0e99999999999999999999999", "out of range"),
        ("other", "[19.90,NaN]", "NaN"),
        pytest.param("other", "0." + "3" * 5000, "4,300 digits", id="long"),
        pytest.param("$n", "0." + "3" * 1_000_000, "4,300 digits", id="million"),
    ],
)
def test_the_exact_value_is_validated(bridge, name, number, problem):
    call = bridge.client().call("unruly__verbatim2", **{name: Raw(number)})
    if problem:
        assert call.error()["code"] == "invalid_argument"
        assert problem in call.error()["error"]
    else:
        assert call.value() == f'{{"{name}":{number}}}'


def test_an_approval_shows_the_digits_and_is_bound_to_them(bridge):
    client = bridge.client(MODERN, capabilities={"elicitation": {}})
    amount = Decimal(AMOUNTS[0])
    asked = client.call("later__verbatim", amount=amount).result()
    ((key, question),) = asked["inputRequests"].items()
    assert f'"amount": {amount}' in question["params"]["message"]

    def approved(amount):
        answers = {key: {"action": "accept", "content": {"approve": True}}}
        params = {"name": "later__verbatim", "arguments": {"amount": amount}, "inputResponses": answers}
        return client.request("tools/call", params | {"requestState": asked["requestState"]})

    assert "error" in approved(amount + Decimal("0.01")).response()
    assert approved(amount).value() == f'{{"amount":{amount}}}'


def test_ordinary_numbers_are_laid_out_as_stored_approvals_have_them():
    text = json.dumps([0.1, 5.0, 1e-07, 1e-05, 1e16, -0.0, 2**70, 1 / 3])
    assert (
        lay_out(jsontext.decode(text)) == msgspec.json.format(msgspec.json.encode(json.loads(text))).decode()
    )


def test_a_stored_task_and_a_preview_keep_them(bridge):
    client = bridge.client(MODERN, capabilities={"extensions": {"io.modelcontextprotocol/tasks": {}}})
    value = {"numbers": NUMBERS}
    id = client.call("later__raw", text=dumps(value)).result()["taskId"]
    plain = bridge.client(MODERN)
    same(plain.call("plugbridge__get_task", task_id=id, wait_seconds=Decimal("10.00")).value(), value)
    same(client.request("tasks/get", {"taskId": id}).result()["result"]["structuredContent"], value)

    preview = plain.call("unruly__raw_safe", text=dumps(value)).result()["content"][0]["text"]
    assert ",".join(AMOUNTS) in preview


@pytest.mark.parametrize("remote", [False, True], ids=["local", "url"])
def test_at_the_command_line(bridge, remote):
    where = ("--url", bridge.url) if remote else ("--from", bridge.config)
    value = {"numbers": NUMBERS, "amount": Decimal("19.90")}
    same(loads(command("call", "unruly__verbatim", dumps(value), *where).stdout), value)
    done = command("call", "unruly__raw_safe", dumps({"text": '{"a":19.90}'}), "--json", *where)
    same(loads(done.stdout)["structuredContent"], {"a": Decimal("19.90")})
