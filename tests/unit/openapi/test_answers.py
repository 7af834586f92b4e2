"""The delay and the message that are read from a service's error, and mistakes in `fixed`."""

import httpx2
import pytest

from harness.openapi_documents import document_of
from plugbridge.adapters.openapi import delays, tools
from plugbridge.adapters.openapi.complaints import complaint
from plugbridge.adapters.openapi.operation import Operation
from plugbridge.adapters.openapi.routes import Routes
from plugbridge.adapters.openapi.settings import Settings
from plugbridge.adapters.settings import Unusable
from plugbridge_kit import Plugin

DATE, NOW = "Tue, 01 Jan 2030 00:00:00 GMT", 1_893_456_000


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (503, {"retry-after": "2.5"}, 2.5),
        (503, {"retry-after": "Tue, 01 Jan 2030 00:01:00 GMT"}, 60),
        (503, {"retry-after": "Mon, 01 Jan 2029 00:00:00 GMT"}, 0),
        (503, {"retry-after": "999999999"}, delays.MAX_SECONDS),
        (503, {"retry-after": "nan"}, None),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(NOW + 9)}, 9),
        (403, {"x-ratelimit-remaining": "7", "x-ratelimit-reset": str(NOW + 9)}, None),
        (429, {"x-rate-limit-reset": str((NOW + 9) * 1000)}, 9),
        (429, {"x-ratelimit-reset": "2030-01-01T00:00:09Z"}, 9),
        (429, {"ratelimit": '"default";r=0;t=9'}, 9),
    ],
)
def test_the_delay_is_by_the_services_clock(status, headers, seconds):
    assert delays.retry_after(httpx2.Response(status, headers=headers | {"date": DATE})) == seconds


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"title": "Bad", "detail": "Too old."}', 'Too old. {"title":"Bad"}'),
        ('{"error": {"message": "No card.", "param": "card"}}', 'No card. {"error":{"param":"card"}}'),
        (
            '{"message": "Failed.", "errors": [{"field": "a"}], "url": ""}',
            'Failed. {"errors":[{"field":"a"}]}',
        ),
        ('["a", "b"]', '["a","b"]'),
        ("<html><title>502</title><style>p{}</style><h1>502</h1><p>Try &amp; see</p>", "502 Try & see"),
        (" plain\n", "plain"),
        ("\0", ""),
        ("x" * 1997 + "s3cret" * 9, "x" * 1997 + "***..."),
    ],
    ids=range(8),
)
def test_the_services_words_are_found(body, words):
    assert complaint(body.encode(), httpx2.Response(400), lambda text: text.replace("s3cret", "*")) == words


def published(fixed, **changes):
    fields = {"summary": "", "description": "", "deprecated": False, "parameters": (), "responses": {}}
    good = Operation(method="GET", path="/a", body=None, **fields)
    odd = Operation(method="GET", path="/b", body=None, **fields | changes)
    shared = {"include": [], "exclude": [], "output_schemas": False, "tls": None, "headers": {}}
    settings = Settings(openapi="/a.json", base_url="https://api.test", fixed=fixed, **shared)
    plugin = Plugin("p")
    tools.publish(plugin, {"odd": odd, "good": good}, document_of({}), Routes(), settings)
    return plugin._catalog.describe()


def test_an_unforeseen_fault_in_one_operation_costs_no_other():
    described = published({}, summary=None)
    assert [each.name for each in described.tools] == ["good"]
    assert "cannot be read (AttributeError" in described.left_out[0].reason


def test_a_fixed_key_that_nothing_uses_is_an_error():
    with pytest.raises(Unusable, match=r"fixed\.ownr is a parameter or a body's field of no operation"):
        published({"ownr": "acme"})
