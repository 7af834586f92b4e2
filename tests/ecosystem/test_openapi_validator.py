"""openapi-core, which shares no code with the adapter, judges the requests that it sends."""

import copy
import json

import pytest

from harness import MODERN, PLUGINS
from harness.bridge import Bridge
from harness.openapi_survey import Recorder, judge, try_tool

pytestmark = pytest.mark.timeout(300)

DOCUMENT = PLUGINS / "judged_openapi.yaml"
SEEDS = range(5)


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    with Recorder() as recorder:
        config = f"""
            [plugins.api]
            openapi = {json.dumps(str(DOCUMENT))}
            base_url = "{recorder.url}"
            include = ["*"]
        """
        with Bridge(tmp_path_factory.mktemp("judged"), config) as bridge:
            client = bridge.client(MODERN)
            return [
                try_tool(client, recorder, tool, seed) for tool in client.tools().values() for seed in SEEDS
            ]


def test_the_validator_accepts_every_request_and_reads_its_texts_unchanged(trials):
    judge(DOCUMENT, trials)
    assert len(trials) == 6 * len(SEEDS)
    assert [each for each in trials if each.problems] == []


def test_a_request_that_is_spoiled_is_noticed(trials):
    sound = next(each for each in trials if each.tool == "api__parameters")
    lacking, unescaped = copy.deepcopy(sound), copy.deepcopy(sound)
    lacking.request["target"] = sound.request["target"].replace("exact=", "other=")
    unescaped.request["target"] = sound.request["target"].replace("%2B", "+")
    judge(DOCUMENT, [lacking, unescaped])
    assert "exact" in lacking.problems[0]
    assert "did not read" in unescaped.problems[0]
