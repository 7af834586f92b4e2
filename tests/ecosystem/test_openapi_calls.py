"""What the OpenAPI adapter sends to a real HTTP server, and what a client gets of the answers."""

import base64
import gzip
import json
import ssl
import threading
import zlib
from decimal import Decimal

import pytest
import trustme

from harness import LEGACY, MODERN, WAIT
from harness.bridge import bearer, token
from harness.credentials import paste
from harness.programs import needs
from harness.rest import RestService, answer, hang_up
from harness.token_endpoint import TokenEndpoint

KEY = "fixed/s3cret+key"
STATIC = "static-s3cret-9"
LIMIT = 2**20
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
TEXT = {"type": "string"}
OK = {
    "200": {
        "headers": {"X-Shard": {"schema": TEXT}, "Set-Cookie": {"schema": TEXT}},
        "content": {"application/json": {"schema": {"type": "object", "properties": {"id": TEXT}}}},
    }
}
BODY = {"content": {"application/json": {"schema": {"type": "object", "properties": {"name": TEXT}}}}}
PATHS = {
    "/things": {
        "parameters": [{"name": "key", "in": "query", "schema": TEXT}],
        **{each: {"operationId": each, "responses": OK} for each in ("get", "head", "delete", "trace")},
        **{
            each: {"operationId": each, "requestBody": BODY, "responses": OK}
            for each in ("post", "put", "patch")
        },
    },
    "/things/{id}": {
        "get": {
            "operationId": "one",
            "summary": "Reads one.",
            "description": "word " * 1000,
            "deprecated": True,
            "parameters": [{"name": "id", "in": "path", "required": True, "schema": TEXT}],
        },
        "post": {"operationId": "broken", "requestBody": {"$ref": "#/nowhere"}},
    },
    "/slow": {"get": {"operationId": "slow"}},
}
DOCUMENT = {"openapi": "3.0.3", "paths": PATHS}


def entry(id, url, more="", document="api.json"):
    return f'[plugins.{id}]\nopenapi = "{document}"\nbase_url = "{url}/v1"\ninclude = ["*"]\n{more}\n'


def with_document(folder):
    (folder / "api.json").write_text(json.dumps(DOCUMENT))
    return folder


@pytest.fixture(scope="module")
def service():
    with RestService() as service:
        yield service


@pytest.fixture(scope="module")
def endpoint():
    with TokenEndpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def bridge(serve_for_module, service, endpoint, tmp_path_factory):
    shared = f"""
output_schemas = true
fixed.key = "{KEY}"
headers = {{ X-Static = "Key {STATIC}", X-User = "${{caller:user}}" }}
tools.slow.timeout = "1s"
"""
    config = entry("api", service.url, shared)
    config += entry("own", service.url, 'headers.Authorization = "Bearer ${credential:forge}"')
    config += entry("once", service.url, "tools.put.retry = false")
    config += f'[limits]\nresult_size = "1MiB"\n{endpoint.credential("forge")}'
    config += "".join(token(f"{user}-token") for user in ("ada", "bob", "cy"))
    return serve_for_module(config, folder=with_document(tmp_path_factory.mktemp("rest")))


@pytest.fixture(scope="module")
def client(bridge):
    return bridge.client(MODERN, bearer("ada-token"))


@pytest.fixture
def call(client, service):
    def call(tool, *answers, **arguments):
        service.will(*answers)
        return client.call(f"api__{tool}", **arguments)

    return call


def endless(piece, pause=0.0, status=200, **headers):
    """Sends until the connection is dropped, and then sets its `dropped`."""

    def send(handler):
        handler.close_connection = True
        handler.send_response(status)
        for name, value in headers.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        try:
            for _ in range(int(WAIT / pause) if pause else 10_000):
                handler.wfile.write(piece)
                send.dropped.wait(pause)
        except OSError:
            send.dropped.set()

    send.dropped = threading.Event()
    return send


def test_tools_have_hints_and_bounded_descriptions_and_a_bad_one_costs_no_other(bridge, client):
    tools = {name[5:]: tool for name, tool in client.tools().items() if name.startswith("api__")}
    hints = {name: {k for k, v in tool.get("annotations", {}).items() if v} for name, tool in tools.items()}
    assert hints == {
        **{name: {"readOnlyHint"} for name in ("get", "head", "one", "slow")},
        "post": set(),
        "put": {"idempotentHint", "destructiveHint"},
        **{name: {"destructiveHint"} for name in ("patch", "delete")},
    }
    described = tools["one"]["description"]
    assert described.startswith("Deprecated. Reads one.\n\nword") and len(described) <= 1024
    assert tools["get"]["description"] == "GET /things"
    assert "id" in tools["get"]["outputSchema"]["properties"]["body"]["properties"]
    bridge.line_with("broken", "leads to nothing")
    bridge.line_with("trace", "credentials")


def test_a_request_is_sent_as_written_with_nothing_of_the_client_or_of_an_earlier_call(call, service):
    call("get", answer({}, set_cookie="session=ada")).value()
    call("one", id="a/b c%2e").value()
    (seen,) = service.seen
    assert seen.target == "/v1/things/a%2Fb%20c%252e"
    assert (seen.headers["x-user"], seen.headers["x-static"]) == ("ada", f"Key {STATIC}")
    assert not {"cookie", "authorization"} & set(map(str.lower, seen.headers))


@pytest.mark.parametrize(
    ("sent", "body"),
    [
        (answer({"id": 7, "other": None}), {"id": 7, "other": None}),
        (answer([1, "a"]), [1, "a"]),
        (answer([1.5e308, 10**400, "sha256:3e999"]), [1.5e308, 10**400, "sha256:3e999"]),
        (answer("true", content_type="application/json"), True),
        (answer(status=204), None),
        (answer(' {"a": 1}', content_type="text/html"), {"a": 1}),
        (answer(b'\xef\xbb\xbf{"a": 1}', content_type="application/vnd.api+json"), {"a": 1}),
        (answer("007", content_type="text/plain"), "007"),
        (answer("{ }", content_type="text/plain", content_disposition="inline; filename=a.json"), "{ }"),
        *(
            (answer(text, content_type="application/json"), text)
            for text in ('{"a": ', "[NaN]", '["\\ud800"]', "[1e100,-1e999]", "[1e-9999]", f"[{'9' * 5000}]")
        ),
        (answer("[" * 5000 + "]" * 5000, content_type="application/json"), "[" * 5000 + "]" * 5000),
        (answer("café".encode("latin-1"), content_type="text/csv; charset=ISO-8859-1"), "café"),
        (answer("café".encode("utf-16"), content_type="text/plain"), "café"),
        (answer(b"caf\xe9", content_type="text/plain; charset=zlib"), "caf\ufffd"),
        (answer("no type"), "no type"),
        (answer("+a line", content_type="application/vnd.github.diff"), "+a line"),
        (answer(b"\x08\x01", content_type="application/x-protobuf"), None),
        (answer(gzip.compress(b"[1]"), content_encoding="gzip"), [1]),
    ],
    ids=lambda value: "" if callable(value) else repr(value)[:20],
)
def test_any_body_arrives_whatever_the_document_says(call, sent, body):
    assert call("get", sent).value()["body"] == body


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_numbers_are_exact_in_the_text(bridge, service, era):
    numbers = "[123456789012345678901234567890, 19.90, 0.1234567890123456789012345]"
    service.will(answer(numbers, content_type="application/json"))
    (block,) = bridge.client(era, bearer("ada-token")).call("api__get").result()["content"]
    assert list(map(str, json.loads(block["text"], parse_float=Decimal)["body"])) == numbers[1:-1].split(", ")


def test_head_gives_the_size_of_a_body_that_would_be_too_large(call):
    shown = call("head", answer(content_length=10**10)).value()
    assert shown == {"status": 200, "headers": {"content-length": "10000000000"}, "body": None}


def test_images_sounds_and_files_are_blocks(call):
    _, image = call("get", answer(PNG, content_type="application/octet-stream")).result()["content"]
    assert (image["type"], image["mimeType"], base64.b64decode(image["data"])) == ("image", "image/png", PNG)
    assert call("get", answer(b"\0", content_type="audio/ogg")).result()["content"][1]["type"] == "audio"
    notes = call("get", answer("a,b", content_disposition='attachment; filename="a b.csv"')).value()
    assert (notes["file"], notes["body"]) == ({"media_type": "text/csv", "size": 3, "name": "a b.csv"}, "a,b")
    named = "attachment; filename=plain.pdf; filename*=UTF-8''..%2Fr%C3%A9sum%C3%A9.pdf"
    text, file = call("get", answer(b"%PDF\xff", content_disposition=named)).result()["content"]
    assert json.loads(text["text"])["file"] == {
        "media_type": "application/pdf",
        "size": 5,
        "name": "résumé.pdf",
    }
    assert base64.b64decode(file["resource"]["blob"]) == b"%PDF\xff"


def test_the_next_page_is_in_the_text_with_no_secret(call, service):
    link = f"{service.url}/v1/things?page=2&key=fixed%2Fs3cret%2Bkey"
    shown = {
        "x-total-count": "9",
        "x-next-page": "2",
        "x-ms-continuation": "c",
        "etag": '"e"',
        "x-shard": "s",
    }
    sent = answer({"next": link}, link=f"<{link}>; rel=next", set_cookie="a=b", x_other="o", **shown)
    result = call("get", sent).result()
    assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
    assert result["structuredContent"]["headers"] == shown | {
        "link": "</things?page=2&key=[redacted]>; rel=next"
    }
    assert result["structuredContent"]["body"]["next"].endswith("?page=2&key=[redacted]")


def test_a_body_past_the_limit_is_refused_without_being_read_whole(call):
    deflater = zlib.compressobj(wbits=31)
    bomb = deflater.compress(bytes(16 * LIMIT)) + deflater.flush(zlib.Z_SYNC_FLUSH)
    for sent in (
        endless(b"x", 0.01, content_length=str(LIMIT + 1)),
        endless(b"x" * 65536),
        endless(bomb, 0.01, content_encoding="gzip"),
    ):
        error = call("post", sent).error()
        assert (error["code"], error["may_have_run"]) == ("too_large", True)
        assert f"{LIMIT:,}" in error["error"] and sent.dropped.wait(WAIT)


def test_json_past_the_bridges_depth_does_not_open_the_breaker(call):
    for _ in range(12):
        sent = answer("[" * 300 + "]" * 300, content_type="application/json")
        assert call("get", sent).error()["code"] == "too_large"


def test_a_stream_gives_what_came_by_the_deadline(call):
    sent = endless(b"data: 1\n\n", 0.02, content_type="text/event-stream")
    shown = call("slow", sent).value()
    assert shown["incomplete"] and shown["body"].startswith("data: 1\n\n") and sent.dropped.wait(WAIT)


def test_a_deadline_or_a_cancel_drops_the_connection(call, service):
    sent = endless(b" ", 0.02, content_type="application/json")
    assert call("slow", sent).error()["code"] == "deadline_exceeded" and sent.dropped.wait(WAIT)
    sent = endless(b" ", 0.02, content_type="application/json")
    running = call("get", sent)
    service.requests.wait(lambda _: True)
    running.cancel()
    assert sent.dropped.wait(WAIT)


def test_as_many_calls_as_max_concurrency_are_in_flight_at_once(host, service, tmp_path):
    count = 110  # Over httpx2's default.
    barrier = threading.Barrier(count, timeout=WAIT)

    def together(handler):
        barrier.wait()
        answer({})(handler)

    config = entry("api", service.url, f"max_concurrency = {count}")
    client = host(config, folder=with_document(tmp_path)).client()
    service.will(*[together] * count)
    assert all(each.value()["status"] == 200 for each in [client.call("api__post") for _ in range(count)])


def test_a_lost_connection_repeats_only_a_read(call, client, service):
    assert call("get", hang_up).value()["status"] == 200 and len(service.seen) == 2
    service.will(hang_up)
    error = client.call("once__put").error()
    assert (error["retryable"], error["may_have_run"], len(service.seen)) == (True, True, 1)
    for tool in ("post", "patch", "delete"):
        error = call(tool, hang_up).error()
        assert (error["code"], error["retryable"], error["may_have_run"]) == ("unavailable", False, True)
        assert len(service.seen) == 1


@pytest.mark.parametrize(
    ("tool", "status", "then"),
    [("get", 301, "GET"), ("post", 302, "GET"), ("put", 303, "GET"), ("post", 307, "POST")],
)
def test_a_redirect_within_the_origin_is_followed(call, service, tool, status, then):
    arguments = {} if tool == "get" else {"name": "n"}
    assert (
        call(tool, answer(status=status, location="new?a=b"), **arguments).value()["redirected_to"] == "/new"
    )
    first, second = service.seen
    assert (second.method, second.target, second.headers["x-user"]) == (then, "/v1/new?a=b", "ada")
    assert second.body == (b"" if then == "GET" else first.body)


def test_a_redirect_to_another_origin_is_given_to_the_model(call):
    with RestService() as other:
        for location in (f"{other.url}/file?sig=1", other.url.removeprefix("http:")):
            shown = call("get", answer(status=302, location=location)).value()
            assert (shown["status"], shown["headers"]["location"]) == (302, location)
        error = call("post", answer(status=307, location=other.url)).error()
        assert (error["code"], error["may_have_run"]) == ("redirected", False)
        assert error["details"]["location"] == other.url and not other.seen


def test_a_redirect_that_loops_or_could_change_a_write_is_not_followed(call, service):
    assert call("get", *[answer(status=302, location="things")] * 9).error()["code"] == "redirected"
    assert len(service.seen) == 6
    assert call("delete", answer(status=302, location="/v1")).value()["status"] == 302
    assert len(service.seen) == 1
    assert call("post", answer(status=301, location="new")).error()["code"] == "redirected"


def test_a_write_whose_outcome_cannot_be_read_may_have_run(call):
    error = call("post", answer(status=303, location="new"), answer(status=429)).error()
    assert (error["code"], error["retryable"], error["may_have_run"]) == ("rate_limited", False, True)


@pytest.mark.parametrize(
    ("tool", "status", "expected"),
    [
        ("post", 400, ("invalid_argument", False, False)),
        ("post", 401, ("unauthenticated", False, False)),
        ("post", 402, ("http_error", False, True)),
        ("post", 403, ("permission_denied", False, False)),
        ("get", 404, ("not_found", False, False)),
        ("post", 409, ("conflict", False, False)),
        ("put", 412, ("failed_precondition", False, False)),
        ("post", 413, ("too_large", False, False)),
        ("post", 429, ("rate_limited", True, False)),
        ("post", 500, ("unavailable", False, True)),
        ("get", 501, ("unimplemented", False, False)),
        ("get", 503, ("unavailable", True, True)),
    ],
)
def test_a_status_is_an_error_with_the_services_message(call, tool, status, expected):
    error = call(tool, answer({"message": "No."}, status)).error()
    assert (error["code"], error["retryable"], error["may_have_run"]) == expected
    assert (error["error"], error["details"]) == (
        f"The service answered HTTP {status}. No.",
        {"http_status": status},
    )


def test_githubs_403_is_a_rate_limit(call):
    error = call("post", answer(status=403, x_ratelimit_remaining=0, x_ratelimit_reset=30)).error()
    assert (error["code"], error["retryable"], error["retry_after_ms"]) == ("rate_limited", True, 30_000)


def test_an_error_is_bounded_and_holds_no_secret(call, service):
    echo = f"GET {service.url}/v1/things?key=fixed%2Fs3cret%2Bkey with {STATIC} and {KEY} failed"
    assert (
        call("get", answer(echo, 500))
        .error()["error"]
        .endswith("GET /things?key=[redacted] with [redacted] and [redacted] failed")
    )
    assert len(call("get", endless(b"x " * 9999, status=500)).error()["error"]) < 2100
    assert call("get", answer("junk", 404, content_encoding="gzip")).error()["code"] == "not_found"


def test_a_401_refreshes_the_users_token_and_repeats_even_a_write(bridge, service, endpoint):
    endpoint.sign_in(bridge, "bob-token", access_token="first-of-bob", refresh_token="r", token_type="bearer")
    endpoint.answer = {"access_token": "second-of-bob", "token_type": "bearer"}
    service.will(answer(status=401), answer({"id": "1"}, 201), answer("second-of-bob is banned", 403))
    client = bridge.client(LEGACY, bearer("bob-token"))
    assert client.call("own__post").value()["status"] == 201
    assert [each.headers["authorization"] for each in service.seen] == [
        "Bearer first-of-bob",
        "Bearer second-of-bob",
    ]
    assert client.call("own__get").error()["error"].endswith("[redacted] is banned")


def test_a_401_asks_the_user_to_connect_again(host, service, tmp_path):
    config = entry("own", service.url, 'headers.Authorization = "token ${credential:key}"')
    bridge = host(config + "[credentials.key]\n", folder=with_document(tmp_path))
    paste(bridge, "key", "a-pasted-key")
    service.will(answer(status=401))
    error = bridge.client().call("own__post").error()
    assert (error["code"], error["may_have_run"], len(service.seen)) == ("credential_required", False, 1)


def test_the_trace_goes_on_without_the_clients_baggage(serve, service, receiver, tmp_path):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver[0]}
    bridge = serve(entry("api", service.url), "stdio", env, folder=with_document(tmp_path))
    service.will()
    meta = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "baggage": "private=1"}
    bridge.client().call("api__get", meta).value()
    (seen,) = service.seen
    assert seen.headers["traceparent"].split("-")[1] == "ab" * 16 and "baggage" not in seen.headers


@pytest.mark.parametrize("sandbox", ["false", "true"])
def test_mutual_tls_serves_the_document_and_calls(host, tmp_path, sandbox):
    if sandbox == "true":
        needs("bwrap")
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate = authority.issue_cert("api.test")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    certificate.configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    more = 'tls = { ca = "ca.pem", cert = "both.pem", key = "both.pem", server_name = "api.test" }\n'
    more += f'sandbox = {sandbox}\nheaders.X-Static = "s"'
    with RestService(context) as secure:
        secure.will(answer(status=302, location="/moved"), answer(DOCUMENT))
        client = host(entry("api", secure.url, more, f"{secure.url}/doc?f=json"), folder=tmp_path).client()
        assert client.call("api__get").value()["status"] == 200
    assert [each.target for each in secure.seen] == ["/doc?f=json", "/moved", "/v1/things"]
    assert {(each.headers["host"], each.headers["x-static"]) for each in secure.seen} == {
        (secure.url[8:], "s")
    }


def test_a_service_that_cannot_be_reached_was_sent_nothing(host, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with RestService(context) as untrusted:
        client = host(entry("api", untrusted.url), folder=with_document(tmp_path)).client()
        errors = {"certificate": client.call("api__post").error()}
    errors["no connection"] = client.call("api__post").error()
    for reason, error in errors.items():
        assert (error["code"], error["retryable"], error["may_have_run"]) == ("unavailable", True, False)
        assert reason in error["error"] and "127.0.0.1" not in error["error"]


def test_the_plugins_env_names_a_proxy(host, service, tmp_path):
    with RestService() as proxy:
        more = f'env = {{ http_proxy = "{proxy.url}", no_proxy = "" }}'
        host(entry("api", service.url, more), folder=with_document(tmp_path)).client().call(
            "api__get"
        ).value()
    assert [each.target for each in proxy.seen] == [f"{service.url}/v1/things"]


def test_in_a_sandbox_a_service_that_is_down_was_sent_nothing(host, tmp_path):
    needs("bwrap")
    with RestService() as stopped:
        client = host(entry("api", stopped.url, "sandbox = true"), folder=with_document(tmp_path)).client()
    for name in ("short", "long" * 200_000):
        error = client.call("api__post", name=name).error()
        assert (error["code"], error["retryable"], error["may_have_run"]) == ("unavailable", True, False)
