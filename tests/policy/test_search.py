"""A toolset with `search = true`: two tools are listed in place of its own."""

import pytest

from harness import ERAS, MODERN
from harness.bridge import bearer, plugin, token

FIND, CALL = "plugbridge__find_tools", "plugbridge__call_tool"
CONFIG = (
    plugin(
        "crm", settings='tools.get_salary.scopes = ["hr"]\ntools.get_invoices.rate_limit.per_user = "3/hour"'
    )
    + plugin("good")
    + """
[toolsets.crm]
include = ["crm__*"]
search = true

[toolsets.reading]
include = ["crm__get_*"]
search = true

[toolsets.echo]
include = ["good__echo"]
"""
    + token("agent", toolsets=["crm", "echo"])
    + token("reader", toolsets=["reading"])
    + token("hr", toolsets=["reading"], scopes=["mcp", "hr"])
    + token("free")
)


@pytest.fixture(scope="module")
def bridge(host_for_module):
    return host_for_module(CONFIG)


def found(client, query, **more):
    return [tool["name"] for tool in client.call(FIND, query=query, **more).value()["tools"]]


@pytest.mark.parametrize("era", ERAS)
def test_a_model_finds_a_tool_and_calls_it(bridge, era):
    client = bridge.client(era, bearer("agent"))
    stay_listed = {"crm__delete_customer", "crm__refresh_customer_view", "good__echo"}
    assert client.tools().keys() == {FIND, CALL} | stay_listed
    (tool,) = client.call(FIND, query="looking up customers by their ID", limit=1).value()["tools"]
    assert tool == bridge.client(era, bearer("free")).tools()["crm__get_customer"]
    arguments = {"id": 2**70}
    call = client.call(
        CALL, {"plugbridge/correlationId": f"via-{era}"}, name=tool["name"], arguments=arguments
    )
    assert call.value() == arguments
    assert "name=crm__get_customer outcome=ok" in bridge.line_with(f"user=agent correlation_id=via-{era}")
    assert client.call(CALL, name=tool["name"], arguments='{"id": 1}').value() == {"id": 1}


def test_it_finds_only_what_the_caller_may_use(bridge):
    assert found(bridge.client(MODERN, bearer("hr")), "salary") == ["crm__get_salary"]
    assert found(bridge.client(MODERN, bearer("reader")), "salary merge echo") == []
    assert found(bridge.client(MODERN, bearer("agent")), "refresh") == []


@pytest.mark.parametrize(
    "query", ['"', "salary AND NOT", "NEAR(salary", "name:salary*", "\0 ' ; --", "the", ""]
)
def test_a_query_stays_text(bridge, query):
    assert ("crm__get_salary" in found(bridge.client(MODERN, bearer("hr")), query)) == ("salary" in query)


def test_the_call_tool_has_the_most_cautious_hints_of_what_it_reaches(bridge):
    def hints(secret):
        tool = bridge.client(MODERN, bearer(secret)).tools()[CALL]
        assert "outputSchema" not in tool
        return [name for name, value in tool["annotations"].items() if value]

    assert set(hints("reader")) == {"readOnlyHint", "idempotentHint"}
    assert set(hints("hr")) == {"readOnlyHint", "idempotentHint", "openWorldHint"}
    assert set(hints("agent")) == {"destructiveHint", "openWorldHint"}


def test_the_call_tool_skips_no_rule(bridge):
    client = bridge.client(MODERN, bearer("agent"))

    def code(name, **arguments):
        return client.call(CALL, name=name, arguments=arguments).error()["code"]

    for name in ("crm__delete_customer", "crm__refresh_customer_view", "crm__get_salary", CALL):
        assert code(name) == "permission_denied"
    assert client.call("crm__delete_customer").value() == "deleted"
    assert code("good__add") == code("crm__nothing") == "not_found"
    assert code("crm__get_customer", id="seven") == "invalid_argument"
    assert client.call(CALL, arguments={}).error()["code"] == "invalid_argument"
    for _ in range(3):
        bulky = client.call(CALL, name="crm__get_invoices", arguments={"rows": [[1]] * 20_000})
        assert bulky.value() == {"result": 20_000}
    assert code("crm__get_invoices", rows=[]) == "rate_limited"


def test_questions_and_progress_pass_through_the_call_tool(bridge):
    client = bridge.client(MODERN, bearer("agent"), {"elicitation": {}})
    first = client.call(CALL, name="crm__merge")
    asked = first.result()
    assert [each["message"] for each in first.progress()] == ["asking"]
    answers = {key: {"action": "accept", "content": {"confirm": True}} for key in asked["inputRequests"]}
    params = {"name": CALL, "arguments": {"name": "crm__merge"}, "requestState": asked["requestState"]}
    assert client.request("tools/call", params | {"inputResponses": answers}).value() == "merged"


def test_a_tool_that_is_added_later_is_found(bridge):
    client = bridge.client(MODERN, bearer("agent"))
    assert found(client, "forecast") == []
    client.listen().call("crm__add_tool", name="salesForecast").value()
    client.hear("notifications/tools/list_changed")
    assert found(client, "forecast") == ["crm__salesForecast"]


def test_a_caller_with_no_searched_toolset_has_neither_tool(bridge):
    client = bridge.client(MODERN, bearer("free"))
    assert not {FIND, CALL} & client.tools().keys()
    for name in (FIND, CALL):
        assert "Unknown tool" in client.call(name).response()["error"]["message"]
