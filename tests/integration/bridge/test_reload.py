"""Changing the configuration and the plugins under running calls."""

import pytest

from harness import ERAS, LEGACY, TRANSPORTS
from harness.bridge import plugin
from harness.programs import eventually

CHANGED = "notifications/tools/list_changed"
SOURCE = """
import asyncio, os, pathlib
from plugbridge_kit import Plugin
from words import WORD

plugin = Plugin("edited")

@plugin.tool
async def word(gate: str = ""):
    print("asked", gate)
    while gate and not pathlib.Path(gate).exists():
        await asyncio.sleep(0.01)
    return {"word": WORD, "pid": os.getpid()}

plugin.run()
"""
EDITED = '[plugins.edited]\npython = "edited.py"\nmax_concurrency = 1\nenv.PYTHONDONTWRITEBYTECODE = "1"\n'


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "edited.py").write_text(SOURCE)
    (tmp_path / "words.py").write_text("WORD = 'old'")
    return tmp_path


def test_an_edit_drops_no_call_and_leaves_other_plugins_running(serve, folder):
    bridge = serve(EDITED + plugin("unruly"), flags=["--watch"], folder=folder)
    client = bridge.client().listen()
    untouched = client.call("unruly__inspect").value()["pid"]
    running = client.call("edited__word", gate="open")
    bridge.line_with("asked open")
    queued = client.call("edited__word")
    eventually(lambda: bridge.status("edited")["queued"])

    (folder / "words.py").write_text("WORD = 'new'")
    bridge.line_with("INFO reloaded")
    assert client.call("edited__word").value()["word"] == "new"
    (folder / "open").touch()
    assert [running.value()["word"], queued.value()["word"]] == ["old", "old"]
    eventually(lambda: running.value()["pid"] not in [each.pid for each in bridge.descendants()])

    (folder / "edited.py").write_text(SOURCE + "oops(")
    bridge.line_with("plugin edited was not reloaded, and its old version goes on serving")
    bridge.line_with("SyntaxError")
    bridge.config.write_text(plugin("unruly") + EDITED + "timeot = 1")
    bridge.line_with("not reloaded", "did you mean timeout?")
    assert client.call("edited__word").value()["word"] == "new"
    assert client.call("unruly__inspect").value()["pid"] == untouched
    assert client.heard(CHANGED) == []

    bridge.config.write_text(EDITED.replace("edited.py", "later.py"))
    bridge.line_with("not reloaded", "no such file")
    (folder / "later.py").write_text(SOURCE.replace("def word", "def mended"))
    client.hear(CHANGED)
    eventually(lambda: list(client.tools()) == ["edited__mended"])


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_real_change_gives_one_notice_and_an_identical_restart_none(serve, transport, era):
    bridge = serve(plugin("good"), transport)
    client = bridge.client(era).listen()
    if era == LEGACY:
        assert client.hello["capabilities"]["tools"]["listChanged"]
    first = client.call("good__whoami").value()["pid"]

    restarted = plugin("good", settings="env.NEW = '1'\n")
    bridge.reload(restarted)
    assert (second := client.call("good__whoami").value()["pid"]) != first

    bridge.reload(restarted + "tools.echo.rename = 'again'\n" + plugin("unruly"))
    client.hear(CHANGED)
    assert {"good__again", "unruly__inspect"} <= client.tools().keys()
    assert client.call("good__whoami").value()["pid"] == second, "a new name needs no new process"

    client.call("good__toggle", name="fresh", on=True).value()
    assert client.call("good__fresh").value() == "fresh"
    client.call("good__toggle", name="fresh", on=False).value()
    assert "good__fresh" not in client.tools()

    # Notices keep their order, so this last one shows that no other is still on its way.
    bridge.reload(
        restarted + "tools.echo.rename = 'again'\n" + plugin("unruly", settings="absolute_uris = true")
    )
    client.hear("notifications/resources/list_changed")
    assert len(client.heard(CHANGED)) == 3
