"""The official TypeScript client, which checks results most strictly, accepts each common type."""

import runpy

import pytest

from harness import ERAS, PLUGINS
from harness.bridge import plugin
from harness.typescript import TypeScriptClient

SAMPLES = runpy.run_path(str(PLUGINS / "typed.py"))["SAMPLES"]
IN_MODELS = [f"typed__{name}_in_model" for name in SAMPLES]
ALONE = [f"typed__{name}" for name in SAMPLES]


@pytest.fixture(scope="module")
def bridge(host_for_module):
    return host_for_module(plugin("typed"))


@pytest.mark.parametrize("era", ERAS)
def test_every_model_is_listed_with_a_schema_for_the_client_to_check(bridge, era):
    tools = {tool["name"]: tool for tool in bridge.client(era).request("tools/list").result()["tools"]}
    assert tools.keys() == {*IN_MODELS, *ALONE}
    assert [name for name in IN_MODELS if "value" not in tools[name]["outputSchema"]["properties"]] == []


@pytest.mark.parametrize("era", ERAS)
def test_the_typescript_client_accepts_every_result(bridge, era):
    with TypeScriptClient(era, bridge.url) as client:
        results = {name: client.call(name) for name in IN_MODELS + ALONE}
    # What the client throws arrives as a string.
    failures = [
        f"{name}: {result}"
        for name, result in results.items()
        if isinstance(result, str) or result.get("isError")
    ]
    assert not failures, "\n".join(failures)
    values = {name: results[f"typed__{name}_in_model"]["structuredContent"]["value"] for name in SAMPLES}
    assert values["naive_datetime"] == "2030-01-02T12:00:00.123456"
    assert values["tuple"] == [1, "a"]
    assert values["recursive"]["children"][0]["children"] == []
