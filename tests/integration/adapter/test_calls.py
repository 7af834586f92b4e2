"""Calls that go through the bridge and the adapter to an ordinary service."""

import base64

import grpc
import pytest
import trustme
from google.rpc import error_details_pb2, status_pb2

from harness import ERAS
from harness.otlp import spans_of
from harness.programs import eventually
from plugbridge.adapters.settings import filled_headers
from plugbridge.config.placeholders import TENANT, USER, fill_headers, mark

SETTINGS = """
include = ["shop.v1.*"]
fixed = { tenant = "${TENANT}", shelf = "${SHELF}", pickup = true }
metadata = { Authorization = "Bearer ${KEY}", X-Who = "${caller:tenant}/${caller:user}" }
output_schemas = true
"""
TYPES = "type.googleapis.com/"


@pytest.fixture(scope="module")
def bridge(serve_for_session, shop):
    return serve_for_session(shop.config(SETTINGS), env={"TENANT": "acme", "SHELF": "7", "KEY": "s3cret"})


@pytest.fixture(params=ERAS)
def client(bridge, request):
    return bridge.client(request.param)


def test_every_kind_of_field_goes_there_and_back(client):
    order = {
        "note": "чай ☕",
        "big_id": str(-(2**63)),
        "serial": str(2**64 - 1),
        "price": "-Infinity",
        "weight": 0.1,
        "blob": "/+8=",
        "size": "SIZE_SMALL",
        "discount": 0,
        "by_flag": {"true": "AA=="},
        "card": "visa",
        "placed": "2030-01-31T12:00:00.500Z",
        "wait": "1.500s",
        "mask": "big_id,parts.note",
        "extras": {"a": [1, None, "b"]},
        "limit": "9",
        "attachment": {"@type": f"{TYPES}shop.v1.Receipt", "total": "1", "stamp": "AQ=="},
        "ticket": {"code": "x", "seat": {"row": 1}},
    }
    echoed = client.call("shop__echo", **order).value()
    assert {name: echoed[name] for name in order} == order
    assert (echoed["gift"], echoed["count"]) == (False, 0), "a model is told of a false and a zero"
    assert client.call("shop__double", value=2**53 + 1).value() == {"result": str(2**54 + 2)}


def test_a_mask_takes_the_names_of_the_proto(client):
    assert client.call("shop__echo", mask="bigId,line_1,a_B,*").value()["mask"] == "big_id,line_1,a_B,*"


def test_every_spelling_of_the_json_mapping_is_accepted(client):
    part = {"bigId": 2, "note": None, "parts": None, "ticket": None, "card": None, "voucher": 3, "size": 9}
    held = {"@type": f"{TYPES}shop.v1.Order", "bigId": 4, "note": None, "size": 1}
    echoed = client.call("shop__echo", bigId=1, note=None, sizes=[1], parts=[part], attachment=held).value()
    assert (echoed["big_id"], echoed["note"], echoed["sizes"]) == ("1", "", ["SIZE_SMALL"])
    assert echoed["parts"][0].items() >= {"big_id": "2", "note": "", "voucher": "3", "size": 9}.items()
    assert echoed["attachment"].items() >= {"big_id": "4", "note": "", "size": "SIZE_SMALL"}.items()


def test_a_proto2_string_that_is_not_utf8_gets_replacement_characters(client):
    order = b"\xfa\x01\x06" + b"\x0a\x04caf\xe9"  # Field 31, the ticket, which holds field 1, its code.
    echoed = client.call("shop__raw", blob=base64.b64encode(order).decode()).value()
    assert echoed["ticket"] == {"code": "caf\ufffd"}


def test_a_json_name_does_not_take_another_fields_value(client):
    swapped = {"first": "1", "second": "2"}
    assert client.call("shop__echo", **swapped).value().items() >= swapped.items()


def test_fixed_fields_are_set_and_cannot_be_reached(client):
    echoed = client.call("shop__echo").value()
    assert (echoed["tenant"], echoed["shelf"], echoed["pickup"]) == ("acme", 7, True)
    for arguments in ({"tenant": "other"}, {"undecided": 0}, {"big_Id": 1}):
        assert client.call("shop__echo", **arguments).error()["code"] == "invalid_argument"
    assert client.call("shop__shop_ping").value() == {}


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"blob": "/config/db"}, "blob: must be base64"),
        ({"blob": "hi"}, "blob"),
        ({"blob": "ёжик"}, "blob"),
        ({"parts": [{"by_flag": {"true": "AA==\n"}}]}, "by_flag"),
        ({"seal": "hello world!"}, "seal"),
        ({"attachment": {"@type": f"{TYPES}shop.v1.Receipt", "stamp": "hello world!"}}, "attachment.stamp"),
        ({"attachment": {"@type": f"{TYPES}google.protobuf.BytesValue", "value": "a b"}}, "attachment.value"),
        ({"attachment": {"@type": f"{TYPES}no.Such"}}, "@type"),
        ({"extras": {"id": [2**53 + 1]}}, "round"),
        ({"big_id": str(2**63)}, "big_id"),
        ({"big_id": 1.234567890123456789e18}, "rounded"),
        ({"limit": 9007199254740993.0}, "rounded"),
        ({"placed": "2030-01-31T12:00:00+99:99"}, "placed"),
        ({"by_number": {"1": {}, "01": {}}}, "by_number"),
        ({"price": 10**400}, "too large"),
        ({"placed": "2030-02-30T00:00:00Z"}, "placed"),
        ({"card": "visa", "voucher": 1}, "card"),
        ({"size": "SIZE_HUGE"}, "SIZE_SMALL"),
        ({"ticket": {}}, "code"),
        ({"big_id": 1, "bigId": 2}, "give it once"),
        ({"parts": [{"notes": "x"}]}, "parts.0.notes: is not a field"),
        ({"parts": [{"count": 2**31}]}, "parts.0.count: must be a whole number"),
        ({"wait": "5m"}, "wait: must be a number of seconds"),
        ({"mask": "a b"}, "mask: must be paths"),
        ({"by_flag": {"yes": ""}}, '"true" or "false"'),
        ({"lines": ["AA", "AA="]}, "lines.1: must be base64"),
        ({"weight": 3.5e38}, "weight: must be a number that a 32-bit float can hold"),
        ({"attachment": {"@type": f"{TYPES}old.Ticket"}}, 'attachment: "code" is a required property'),
        ({"attachment": {"@type": f"{TYPES}shop.v1.Order", "gift": 1}}, "attachment.gift: the value is not"),
        ({"attachment": {"@type": f"{TYPES}shop.v1.Order", "count": True}}, "count: must be a whole number"),
        ({"attachment": {"@type": f"{TYPES}google.protobuf.BoolValue"}}, 'under "value"'),
    ],
)
def test_what_would_be_mangled_is_refused_and_never_sent(bridge, shop, arguments, named):
    before = len(shop.calls.items)
    error = bridge.client().call("shop__echo", **arguments).error()
    assert error["code"] == "invalid_argument"
    assert named in error["error"]
    assert "^" not in error["error"], "no regular expression is quoted"
    assert len(shop.calls.items) == before


def test_recursion_stops_at_the_depth_where_protobuf_does(client):
    def nested(depth):
        return {"exchange": nested(depth - 1)} if depth > 1 else {}

    assert "exchange" in client.call("shop__echo", **nested(60)).value()
    assert "too deep" in client.call("shop__echo", **nested(101)).error()["error"]


def test_an_any_is_decoded_or_else_shown_as_bytes(client):
    def inner(name):
        return client.call("shop__wrap", note=name).value()["attachment"]["attachment"]

    assert inner("shop.v1.Receipt") == {"@type": f"{TYPES}shop.v1.Receipt", "total": "5", "stamp": ""}
    assert inner("no.Such") == {"@type": f"{TYPES}no.Such", "value": "CAU="}


def test_a_status_keeps_its_code_and_its_details(client):
    error = client.call("shop__fail", note="FAILED_PRECONDITION", count=2).error()
    assert (error["code"], error["error"], error["retryable"]) == ("failed_precondition", "Not today.", False)
    assert error["details"][0]["field_violations"][0]["description"] == "too many"
    assert error["details"][1]["total"] == str(2**53 + 1)
    error = client.call("shop__fail", note="UNAVAILABLE", count=3).error()
    assert (error["code"], error["retryable"], error["retry_after_ms"]) == ("unavailable", True, 2500)
    assert not client.call("shop__fail", note="UNAVAILABLE").error()["retryable"]
    assert client.call("shop__fail", note="NOT_FOUND", blob="/w==").error()["code"] == "not_found"


def test_a_stream_becomes_chunks(client):
    call = client.call("shop__watch", count=3)
    assert [each["count"] for each in call.value()["chunks"]] == [0, 1, 2]
    assert len(call.progress()) == 3
    assert client.call("shop__watch").value() == {"chunks": []}
    error = client.call("shop__watch", count=1, note="ABORTED").error()
    assert (error["code"], len(error["details"]["partial"])) == ("aborted", 1)


@pytest.mark.parametrize("tool", ["shop__stall", "shop__watch"])
def test_a_cancel_and_a_deadline_reach_the_service(client, shop, tool):
    note = f"{tool} {client.era}"
    call = client.call(tool, note=note)
    shop.calls.wait(lambda each: getattr(each[1], "note", "") == note)
    call.cancel()
    shop.ended.wait(note.__eq__)

    note += " late"
    assert client.call(tool, {"plugbridge/timeoutMs": 500}, note=note).error()["code"] == "deadline_exceeded"
    assert shop.calls.wait(lambda each: getattr(each[1], "note", "") == note)[2] < 0.6


def test_metadata_reaches_the_service_and_no_log_or_command_line(client, bridge):
    assert client.call("shop__get_http_headers").value()["labels"]["authorization"] == "Bearer s3cret"
    assert "s3cret" not in f"{bridge.log.items}{[each.cmdline() for each in bridge.descendants()]}"


def test_metadata_names_the_caller(client):
    assert client.call("shop__get_http_headers").value()["labels"]["x-who"] == "default/anonymous"


def test_metadata_encodes_an_id_as_headers_do():
    marked = {"x-who": f"{mark(TENANT)} {mark(USER)}"}
    caller = "a, b\r\nx: ä%", f"auth0|ann@example.com{mark(TENANT)}"
    sent = filled_headers(marked, *caller)
    assert dict(sent) == fill_headers(marked, caller)
    assert sent == [("x-who", "a%2C%20b%0D%0Ax:%20%C3%A4%25 auth0|ann@example.com%00caller:tenant%00")]


def test_metadata_that_a_service_quotes_in_an_error_is_filtered(client):
    status = status_pb2.Status()
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason="bad s3cret"))
    blob = base64.b64encode(status.SerializeToString()).decode()
    error = client.call("shop__fail", note="UNAUTHENTICATED", blob=blob).error()
    assert "bad [redacted]" in str(error["details"])


def test_the_trace_goes_on_into_the_service(serve, shop, receiver):
    endpoint, traces, _ = receiver
    bridge = serve(shop.config(), "stdio", {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
    meta = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "baggage": "user=ada"}
    labels = bridge.client().call("shop__get_http_headers", meta).value()["labels"]
    seen = labels["traceparent"]
    assert "baggage" not in labels
    bridge.stop()
    (span,) = (each for each in spans_of(traces) if each.name == "plugin.grpc.tool.get_http_headers")
    assert seen.split("-")[1:3] == ["ab" * 16, span.span_id.hex()]


def test_mutual_tls(host, open_shop, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    pair = authority.issue_cert("shop.internal").private_key_and_cert_chain_pem
    pair.write_to_path(tmp_path / "both.pem")
    shop = open_shop(
        credentials=grpc.ssl_server_credentials([(pair.bytes(),) * 2], authority.cert_pem.bytes(), True)
    )
    tls = 'tls = { ca = "ca.pem", cert = "both.pem", key = "both.pem", server_name = "shop.internal" }'
    client = host(shop.config(f'include = ["*/Echo"]\n{tls}'), folder=tmp_path).client()
    assert client.call("shop__echo", note="safe").value()["note"] == "safe"


def test_a_service_that_starts_late_or_restarts_is_picked_up(host, open_shop):
    (shop := open_shop()).stop()
    bridge = host(shop.config())
    client = bridge.client()
    assert client.call("shop__echo").error()["code"] == "unavailable"
    bridge.line_with("[shop]", "check that it is running")
    shop = open_shop(port=shop.port)
    bridge.line_with("plugin shop is ready")
    assert client.call("shop__echo", count=1).value()["count"] == 1

    shop.stop()
    client.call("shop__echo").error()  # By its end the adapter knows that the connection has gone.
    error = client.call("shop__fail").error()
    assert (error["code"], error["retryable"], error["may_have_run"]) == ("unavailable", True, False)
    open_shop(port=shop.port)
    eventually(lambda: not client.call("shop__echo").result()["isError"])
