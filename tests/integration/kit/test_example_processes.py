"""The example plugins, as real processes."""

import json

import grpc
import pytest

from harness import ROOT


def test_a_missing_database_stops_the_start(launch, tmp_path):
    plugin = launch(ROOT / "examples/sqlite_reader.py", SQLITE_DATABASE=str(tmp_path / "missing.db"))
    assert plugin.wait() == 1
    plugin.line_with("failed to start", "missing.db")


def test_the_bare_plugin_counts_words_for_those_with_the_secret(launch):
    plugin = launch(ROOT / "examples/bare_grpc.py", PLUGBRIDGE_SECRET="right")
    secret = [("plugbridge-secret", "right")]
    assert plugin.describe(metadata=secret).tools[0].name == "word_count"
    response = plugin.invoke(plugin.request("word_count", text="two words"), metadata=secret)
    assert json.loads(response.result.value_json) == {"words": 2, "characters": 9}
    with pytest.raises(grpc.RpcError) as failure:
        plugin.call("word_count", text="two words")
    assert failure.value.code() == grpc.StatusCode.UNAUTHENTICATED
