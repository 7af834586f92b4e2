"""A plugin whose environment lacks one of the kit's extras."""

import pytest

PLUGIN = """
import sys

sys.modules[{missing!r}] = None  # Importing it now fails, as if it were not installed.
{prelude}
from plugbridge_kit import Plugin

plugin = Plugin("lean")


@plugin.tool
def ping() -> str:
    "Answer."
    return "pong"


plugin.run()
"""


@pytest.fixture
def launch_without(launch, tmp_path):
    def start(missing, prelude="", **env):
        script = tmp_path / "lean.py"
        script.write_text(PLUGIN.format(missing=missing, prelude=prelude))
        return launch(script, **env)

    return start


@pytest.mark.parametrize("missing", ["jwt", "cryptography"])
def test_checking_tokens_without_the_jwt_extra_stops_the_start(launch_without, tmp_path, missing):
    keys = (tmp_path / "keys.json").as_uri()
    plugin = launch_without(
        missing, PLUGBRIDGE_JWKS_URL=keys, PLUGBRIDGE_ISSUER="bridge", PLUGBRIDGE_AUDIENCE="lean"
    )
    assert plugin.wait() == 2
    plugin.line_with("PLUGBRIDGE_JWKS_URL", "`jwt` extra")


def test_export_without_the_otel_extra_warns_and_serves(launch_without, receiver):
    plugin = launch_without("opentelemetry", OTEL_EXPORTER_OTLP_ENDPOINT=receiver[0])
    plugin.describe()
    assert "pong" in str(plugin.call("ping").result)
    plugin.line_with("traces are not exported", "`otel` extra")
