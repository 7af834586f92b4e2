"""Plugins that call a model through the bridge."""

import itertools
import json
import sys
import time

import grpc
import pytest
import trustme

from harness import MODERN, PLUGINS, ROOT, WAIT
from harness.bridge import bearer, plugbridge, plugin, token
from harness.in_process import command
from harness.programs import Program, eventually, free_port
from harness.provider import KEY, Provider
from plugbridge_proto.v1 import llm_pb2, llm_pb2_grpc
from plugbridge_proto.v1 import plugin_pb2 as pb

GRANT = 'llm.models = ["small"]'
TENANTS = [f"t{number}" for number in range(60)]
unused_tenants = iter(TENANTS)


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def bridge(host_for_module, provider):
    config = plugin("good", settings=GRANT) + plugin("unruly", settings=GRANT) + plugin("plain", "good")
    return host_for_module(config + provider.config + "[budget]\n" + token("ada-s3cret", tenants=TENANTS))


@pytest.fixture
def client(bridge):
    """Each test has a tenant of its own, and so a clean bill."""
    tenant = next(unused_tenants)
    client = bridge.client(MODERN, bearer("ada-s3cret", X_Tenant_Id=tenant))
    client.spent = lambda: bridge.spent(tenant)
    return client


def test_a_chat_reaches_the_provider_with_the_trace_and_is_charged_to_the_caller(client, provider, bridge):
    meta = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "baggage": "private=1"}
    assert client.call("good__chat", meta, text="Hi", most=999).value() == {
        "text": "Hello from the model",
        "model": "small",
        "finish_reason": "stop",
        "input_tokens": 20,
        "output_tokens": 10,
    }
    request = provider.requests.wait(lambda each: each["order"] == "Hi")
    assert (request["model"], request["max_tokens"]) == ("vendor/small", 50)
    headers = request["headers"]
    assert (headers["Authorization"], headers["baggage"]) == (f"Bearer {KEY}", None)
    assert "ab" * 16 in headers["traceparent"]
    assert client.spent() == (30, 20 * 1 + 10 * 2)
    assert KEY not in str(bridge.log.items)
    client.call("good__chat", text="image").value()
    provider.requests.wait(lambda each: "data:image/png;base64,cG5n" in each["order"])


def test_only_granted_plugins_and_models(client):
    assert client.call("plain__chat", text="Hi").error()["code"] == "no_gateway"
    assert client.call("good__chat", text="Hi", model="large").error()["code"] == "permission_denied"
    assert client.spent() == (0, 0)


@pytest.mark.parametrize(
    ("order", "code", "retryable", "wait"),
    [
        ("429 Retry-After: 7", "llm_rate_limited", True, 7),
        ("503", "llm_unavailable", True, None),
        ("400", "llm_refused", False, None),
        ("401", "llm_refused", False, None),
        ("307 Location: /elsewhere", "llm_refused", False, None),
        ("429 X-LLM-Budget-Reset: 600", "budget_exceeded", False, 600),
        ("429 X-LLM-Budget-Reset: 4102444800", "budget_exceeded", False, 4102444800 - time.time()),
        ("429 X-LLM-Budget-Reset: 2100-01-01T00:00:00Z", "budget_exceeded", False, 4102444800 - time.time()),
        ("429 X-LLM-Budget-Reset: soon", "budget_exceeded", False, None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_is_never_retried_and_costs_nothing(client, provider, order, code, retryable, wait):
    error = client.call("good__chat", text=order).error()
    assert (error["code"], error["retryable"]) == (code, retryable)
    assert error.get("retry_after_ms") == (wait and pytest.approx(wait * 1000, rel=0.2))
    assert KEY not in str(error)
    assert len(provider.requests.matching(lambda each: each["order"] == order)) == 1
    assert client.spent() == (0, 0)


@pytest.mark.parametrize(
    "answer",
    [
        {"status": 429, "body": {"error": {"code": "insufficient_quota", "message": KEY}}},
        {"status": 429, "body": {"error": {"type": "insufficient_quota", "code": None}}},
        {"events": [{"error": {"code": "insufficient_quota", "message": KEY}}]},
    ],
    ids=["code", "type", "in the stream"],
)
def test_an_account_with_no_quota_is_not_retryable_and_the_log_says_why(client, bridge, answer):
    before = len(bridge.lines_with("insufficient_quota; add credit"))
    error = client.call("good__chat", text=json.dumps(answer)).error()
    assert (error["code"], error["retryable"]) == ("llm_refused", False)
    eventually(lambda: len(bridge.lines_with("insufficient_quota; add credit")) > before)
    assert KEY not in f"{error}{bridge.log.items}"


def test_the_log_has_a_refusals_code_but_no_free_text(client, bridge):
    for status, code in ((402, "no_credit"), (404, "a private prompt"), (409, KEY)):
        answer = {"status": status, "body": {"error": {"code": code, "message": "a private prompt"}}}
        client.call("good__chat", text=json.dumps(answer)).error()
    bridge.line_with("HTTP 402: no_credit")
    bridge.line_with("HTTP 404: no error code")
    bridge.line_with("HTTP 409: no error code")


def replayed(client, *deltas, usage=None):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    events.append({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})
    return client.call("good__chat", text=json.dumps({"events": events})).value()


@pytest.mark.parametrize(
    ("completion", "total", "output"), [(9, 123, 103), (None, 123, 103), (9, 29, 9), (9, 0, 9), (9, "x", 9)]
)
def test_output_that_only_the_total_counts_is_charged(client, completion, total, output):
    usage = {"prompt_tokens": 20, "completion_tokens": completion, "total_tokens": total}
    assert replayed(client, {"content": "Hi"}, usage=usage)["output_tokens"] == output
    assert client.spent() == (20 + output, 20 + 2 * output)


def test_parts_and_refusals_become_text_and_thinking_is_only_charged(client):
    parts = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "x"}}, "b"]
    assert replayed(client, {"content": parts}, {"content": 0})["text"] == "ab0"
    assert replayed(client, {"content": None, "refusal": "No."})["text"] == "No."
    assert replayed(client, {"content": [{"type": "refusal", "refusal": "No."}]})["text"] == "No."
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hmm " * 10}]}
    reply = replayed(client, {"content": [thinking]})
    assert (reply["text"], reply["output_tokens"]) == ("", 10)


def estimate(order):
    """A quarter of the bytes each way, and 8 for the turn."""
    input, output = -(-len(order) // 4) + 8, 5
    return input + output, input + 2 * output


@pytest.mark.parametrize("order", ["cut", "garble"])
def test_a_broken_stream_is_an_error_and_pays_for_what_came(client, order):
    error = client.call("good__chat_streaming", text=order).error()
    assert (error["code"], error["details"]["partial"]) == ("llm_unavailable", "Hello from the model")
    assert client.spent() == estimate(order)


def test_what_comes_after_a_count_is_charged(client):
    client.call("good__chat", text="cut after a count").error()
    assert client.spent() == (20 + 5, 20 + 2 * 5)


def test_reasoning_is_charged(client):
    client.call("good__chat", text="cut in reasoning").error()
    assert client.spent() == estimate("cut in reasoning")


def test_a_request_that_no_reset_would_help_says_so(host, provider):
    config = plugin("good", settings=GRANT) + provider.config + "[budget]\nper_user.tokens = 40"
    error = host(config).client().call("good__chat", text="Hi").error()
    assert (error["code"], error.get("retry_after_ms")) == ("budget_exceeded", None)
    assert "max_output_tokens" in error["error"]


def test_with_no_figures_from_the_provider_the_charge_is_an_estimate(client):
    assert client.call("good__chat", text="no usage").value()["finish_reason"] == "stop"
    assert client.spent() == estimate("no usage")


def test_a_provider_that_ignores_the_limit_is_cut_off(client):
    reply = client.call("good__chat", text="endless", most=6).value()
    assert (reply["finish_reason"], reply["output_tokens"]) == ("length", 6)


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_the_end_of_the_call_closes_the_upstream_connection(client, provider, ending):
    order = f"stall until {ending}"
    client.call("good__chat", text="400").error()  # By now the client library has loaded.
    call = client.call(
        "good__chat_streaming", {"plugbridge/timeoutMs": 1000 if ending == "deadline" else None}, text=order
    )
    client.hear("notifications/progress", 4)
    if ending == "cancel":
        call.cancel()
    provider.closed.wait(order.__eq__)
    eventually(lambda: client.spent() == estimate(order))


def test_the_token_dies_with_the_call_even_if_the_plugin_holds_on(client, provider, bridge):
    call = client.call("unruly__hang")
    *_, address, secret = bridge.line_with("[unruly] llm").split()
    secret = bytes.fromhex(secret).decode()
    request = llm_pb2.ChatRequest(messages=[{"role": "user", "content": [pb.Content(text="stall on")]}])
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:

        def chat():
            return llm_pb2_grpc.LlmServiceStub(channel).Chat(request, WAIT, [("plugbridge-token", secret)])

        events = chat()
        assert [event.text for event in itertools.islice(events, 4)][-1] == " model"
        call.cancel()
        assert next(events).error.code == "cancelled"
        provider.closed.wait("stall on".__eq__)
        assert chat().code() is grpc.StatusCode.UNAUTHENTICATED


def test_a_remote_plugin_reaches_the_gateway_over_mutual_tls(host, provider, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    address, tls = (
        f"127.0.0.1:{free_port()}",
        'tls = { ca = "ca.pem", cert = "both.pem", key = "both.pem" }\n',
    )
    settings = {"ADDRESS": address, "TLS_CERT": "both.pem", "TLS_KEY": "both.pem", "TLS_CLIENT_CA": "ca.pem"}
    env = {f"PLUGBRIDGE_{key}": value for key, value in settings.items()}
    with Program([sys.executable, PLUGINS / "good.py"], env, cwd=tmp_path) as remote:
        remote.line_with("serving")
        config = f'[plugins.good]\naddress = "{address}"\n{GRANT}\n{tls}'
        config += f'{provider.config}listen = "127.0.0.1:{free_port()}"\n{tls}'
        client = host(config, folder=tmp_path).client()
        assert client.call("good__chat_streaming", text="From afar").value() == "Hello from the model"
    assert not list(tmp_path.glob("*.sqlite")), "no budget, no file"


def test_the_example_summarises_and_then_degrades(serve, provider, tmp_path):
    env = {"LLM_BASE_URL": provider.url, "LLM_TOKENS_A_DAY": "300"}
    example = [str(ROOT / "examples/assistant.toml")]
    bridge = serve('state.file = "spent.sqlite"', "stdio", env, example, folder=tmp_path)
    client, text = bridge.client(), "One. Two! Three."
    assert client.call("assistant__greet", name="Ada").value() == "Hello from the model"
    assert client.call("assistant__summarize", text=text).value() == "Hello from the model"
    assert (
        client.call("assistant__summarize", text=text)
        .value()
        .endswith("00:00 UTC. The text begins:) One. Two!")
    )
    usage = plugbridge("usage", bridge.config, *example, env=env)
    assert "anonymous  60 of 300  0.000018" in usage.stdout
    assert (
        json.loads(command("usage", bridge.config, "--all", "--json", *example).stdout)["spending"][1][
            "tokens"
        ]
        == 60
    )
