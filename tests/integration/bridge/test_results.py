"""What a client sees of arguments, results, content and resources."""

import pytest

ROOT = "plugbridge://plugins/good/"


def test_an_object_is_structured_content_and_its_json_the_text(any_client):
    result = any_client.call("good__echo", value=[2**64 + 1, None, "ё"]).result()
    assert result["structuredContent"] == {"value": [2**64 + 1, None, "ё"]}
    assert result["content"] == [{"type": "text", "text": '{"value":[18446744073709551617,null,"ё"]}'}]


def test_a_null_in_a_result_stays(any_client):
    assert any_client.call("good__echo", value=None).value() == {"value": None}


@pytest.mark.parametrize(("sent", "shown"), [('"hi"', "hi"), ("[1, 2]", "[1,2]"), ("null", "null")])
def test_any_other_value_is_text(client, sent, shown):
    result = client.call("unruly__raw", text=sent).result()
    assert result["content"] == [{"type": "text", "text": shown}]
    assert "structuredContent" not in result


def test_a_schema_that_is_no_object_is_wrapped_with_its_results(any_client):
    assert any_client.tools()["good__add"]["outputSchema"]["properties"] == {"result": {"type": "integer"}}
    assert any_client.call("good__add", numbers=[1, 2]).value() == {"result": 3}


def test_an_argument_sent_as_a_json_string_is_parsed_only_if_it_would_fail(client):
    assert client.call("good__add", numbers="[1, 2]").value() == {"result": 3}
    assert client.call("good__echo", value="[1, 2]").value() == {"value": "[1, 2]"}


def test_every_kind_of_content(any_client):
    assert any_client.call("good__media").result()["content"] == [
        {"type": "text", "text": "Here:"},
        {"type": "image", "data": "cG5n", "mimeType": "image/png"},
        {"type": "audio", "data": "d2F2", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": f"{ROOT}a.csv", "mimeType": "text/csv", "text": "a,b"}},
        {"type": "resource_link", "uri": f"{ROOT}stats", "name": "Stats"},
    ]


def test_resources_and_templates_are_listed(any_client):
    assert any_client.request("resources/list").result()["resources"] == [
        {"uri": f"{ROOT}stats", "name": "Statistics", "_meta": {"a": 1}}
    ]
    templates = any_client.request("resources/templates/list").result()["resourceTemplates"]
    assert [each["uriTemplate"] for each in templates] == [ROOT + "files/{+path}", ROOT + "notes/{name}"]


@pytest.mark.parametrize(
    ("uri", "contents"),
    [
        ("stats", {"mimeType": "application/json", "text": '{"count":9007199254740993}'}),
        ("notes/%D1%8F%2F", {"mimeType": "text/plain", "text": "note я/"}),
        ("files/a/b", {"mimeType": "application/zip", "blob": "YS9i"}),
    ],
)
def test_a_resource_is_read(client, uri, contents):
    assert client.read(ROOT + uri).result()["contents"] == [{"uri": ROOT + uri, **contents}]


def test_the_plugin_learns_who_calls(any_client):
    meta = {"plugbridge/correlationId": "связь\n1", "plugbridge/sessionId": "chat"}
    seen = any_client.call("good__whoami", meta).value()
    assert (seen["tenant_id"], seen["user_id"]) == ("default", "anonymous")
    assert (seen["correlation_id"], seen["session_id"]) == ("связь\n1", "chat")
    any_client.bridge.line_with("call plugin=good", r'correlation_id="связь\n1"')
