"""A model's arguments, through a real bridge to the bytes that a REST service gets."""

import json

import pytest

from harness import LEGACY, MODERN
from harness.bridge import Bridge
from harness.in_process import command
from harness.rest import RestService

NUMBER = {"type": "number"}
ORDER = {"properties": {"shop": {"type": "string"}, "price": NUMBER, "note": {"nullable": True}}}
DOCUMENT = {
    "openapi": "3.0.3",
    "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "key"}}},
    "paths": {
        "/shops/{shop}/orders/all": {"put": {"operationId": "replaceAll"}},
        "/shops/{shop}/orders/{id}": {
            "put": {
                "operationId": "order",
                "parameters": [{"name": "most", "in": "query", "schema": NUMBER}],
                "requestBody": {"content": {"application/json": {"schema": ORDER}}},
            }
        },
    },
}


@pytest.fixture(scope="module")
def service():
    with RestService() as service:
        yield service


@pytest.fixture(scope="module")
def bridge(service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("requests")
    (folder / "shop.json").write_text(json.dumps(DOCUMENT))
    config = f"""
        [plugins.shop]
        openapi = "shop.json"
        base_url = "{service.url}"
        include = ["order"]
        fixed = {{ shop = "acme", key = "k&1" }}
    """
    with Bridge(folder, config) as bridge:
        yield bridge


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_a_refused_argument_sends_nothing_and_a_good_one_arrives(bridge, service, era):
    service.will()
    client = bridge.client(era)
    for wrong in ({"id": ".."}, {"id": "all"}, {"id": "1", "shop": "other"}):
        error = client.call("shop__order", **wrong).error()
        assert (error["code"], error.get("may_have_run", False)) == ("invalid_argument", False)
    client.call("shop__order", id="a/b", note=None).value()
    assert [(each.target, each.body) for each in service.seen] == [
        ("/shops/acme/orders/a%2Fb?key=k%261", b'{"note":null,"shop":"acme"}')
    ]


def test_a_number_arrives_with_the_digits_that_the_client_sent(bridge, service):
    service.will()
    arguments = '{"id": "1", "most": 19.90, "price": 12345678901234567.80}'
    command("call", "shop__order", arguments, "--url", bridge.url)
    assert [(each.target, each.body) for each in service.seen] == [
        ("/shops/acme/orders/1?most=19.90&key=k%261", b'{"price":12345678901234567.80,"shop":"acme"}')
    ]
