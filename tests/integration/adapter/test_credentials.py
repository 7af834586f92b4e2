"""`${credential:NAME}` in a service's metadata."""

import msgspec
import pytest

from harness.bridge import bearer, token
from harness.credentials import paste
from plugbridge.adapters.grpc.reflection import Reflection
from plugbridge.adapters.grpc.settings import Settings
from plugbridge.adapters.settings import Unusable
from plugbridge.config import load

SETTINGS = """
include = ["shop.v1.Shop/*"]
metadata = { Authorization = "Bearer ${credential:till}", X-Shelf = "seven" }
[credentials.till]
"""


@pytest.fixture(scope="module")
def own_shop(open_shop):
    return open_shop()


@pytest.fixture(scope="module")
def bridge(host_for_module, own_shop):
    bridge = host_for_module(own_shop.config(SETTINGS) + "".join(map(token, ["ann-t", "bob-t", "new-t"])))
    bridge.line_with("plugin shop is ready")
    for user in ("ann", "bob"):
        paste(bridge, "till", f"key-of-{user}", user)
    return bridge


def call(bridge, user, tool, **arguments):
    return bridge.client(headers=bearer(f"{user}-t")).call(f"shop__{tool}", **arguments)


def test_each_call_has_its_callers_credential_and_reflection_has_none(bridge, own_shop):
    for user in ("ann", "bob"):
        seen = call(bridge, user, "get_http_headers").value()["labels"]
        assert (seen["authorization"], seen["x-shelf"]) == (f"Bearer key-of-{user}", "seven")
    assert {(each.get("authorization"), each["x-shelf"]) for each in own_shop.reflected_for} == {
        (None, "seven")
    }
    assert call(bridge, "new", "get_http_headers").error()["code"] == "credential_required"


@pytest.mark.parametrize(("tool", "count"), [("fail", 0), ("watch", 0), ("watch", 1)])
def test_a_refused_call_has_not_run_unless_it_streamed(bridge, tool, count):
    error = call(bridge, "ann", tool, note="UNAUTHENTICATED", count=count).result()["_meta"][
        "plugbridge/error"
    ]
    assert (error["code"], error["may_have_run"]) == ("credential_required", bool(count))


def test_a_service_that_refuses_reflection_is_to_be_described_by_a_file(bridge, own_shop, monkeypatch):
    monkeypatch.setattr(own_shop, "locks_reflection", True)
    given = load(bridge.sources).plugins["shop"].launch_env["PLUGBRIDGE_ADAPTER"]
    with pytest.raises(Unusable, match=r"no user's credential, .* `descriptor_set`"):
        Reflection(msgspec.json.decode(given, type=Settings)).services()
