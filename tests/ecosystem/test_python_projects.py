"""A Python project as its author meets it: `plugbridge run`, and the kit's types behind a real bridge."""

import os
import re
import signal
import sys

import psutil
import pytest

from harness import ROOT
from harness.bridge import is_gone, plugbridge, shell
from harness.docs import blocks
from harness.programs import eventually
from plugbridge.scaffold import LANGUAGES

INSTALL_WAIT = 600
pytestmark = pytest.mark.timeout(2 * INSTALL_WAIT)

BLOCK = '# /// script\n# dependencies = ["humanize"]\n# ///\n'
TYPES = """
import datetime, re, subprocess, threading
from typing import Annotated, Literal
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints
from plugbridge_kit import Context, Image, Plugin, ToolError

plugin = Plugin("types")

def even(number):
    assert number % 2 == 0, "it must be even"
    return number

@plugin.tool
def accepts(
    colour: Annotated[str, Field(pattern=re.compile("^[a-f]+$", re.IGNORECASE))],
    word: Annotated[str, StringConstraints(strip_whitespace=True, pattern="^[a-z]+$", max_length=3)],
    moment: datetime.datetime,
    count: int,
) -> list[str]:
    return [colour, word, str(moment), str(count)]

@plugin.tool
def tidies(ids: set[int], size: Annotated[Literal["s", "m"], BeforeValidator(str.lower)] = "s") -> list:
    return [*ids, size]

@plugin.tool
def family(ctx: Context):
    command = ["sh", "-c", "trap '' TERM; sleep 600 & sleep 600 & wait"]
    with subprocess.Popen(command, process_group=ctx.process_group) as shell:
        yield str(shell.pid)

@plugin.tool
def halve(number: Annotated[int, AfterValidator(even)]):
    raise ToolError("It is too small.", code="invalid_argument")

@plugin.tool
def chart() -> list:
    return ["A chart:", Image(b"png")]

@plugin.tool
def join(worker: threading.Thread): ...

plugin.run()
"""
REASON = "the type of worker has no JSON Schema; use JSON types"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """The environments are new, but uv's downloads are those of earlier runs."""
    downloads = os.environ.get("UV_CACHE_DIR", str(ROOT / ".tools/uv-cache"))
    return {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")), "UV_CACHE_DIR": downloads}


@pytest.fixture
def project(tmp_path):
    plugbridge("new", tmp_path / "mine", "--lang", "python")
    return tmp_path / "mine"


def test_the_templates_test_runs_in_the_environment_that_the_bridge_then_uses(project, cache):
    script = project / "plugin.py"
    script.write_text(f"{BLOCK}import humanize\n{script.read_text()}")
    assert re.search(
        r"Ran 1 test.*OK", shell(f"{LANGUAGES['python'].test} 2>&1", project, INSTALL_WAIT, cache), re.S
    )
    done = plugbridge("list", "--log-level", "info", cwd=project, env=cache)
    assert (done.returncode, "Installing" in done.stderr) == (0, False)


def test_the_manuals_test_needs_only_pytest(tmp_path, cache):
    page = ROOT / "docs/authors/python.md"
    *snippets, test = blocks(page, "python")
    (tmp_path / "notes.py").write_text(BLOCK + "\n".join(snippets))
    (tmp_path / "test_notes.py").write_text(test)
    (command,) = blocks(page, "sh")
    printed = shell(command, tmp_path, INSTALL_WAIT, cache)
    assert ("1 passed" in printed, "anyio" in printed) == (True, False)


def test_a_script_with_no_block_gets_the_bridges_python_and_the_exit_code_is_the_commands(project):
    code = "import sys; print(sys.prefix, input(), sys.argv[1]); sys.exit(7)"
    done = plugbridge("run", "plugin.py", "--", "python", "-c", code, "--with", cwd=project, input="typed")
    assert (done.returncode, done.stdout) == (7, f"{sys.prefix} typed --with\n")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["plugin.py", "--", "no-such-program"], "add --with PACKAGE"),
        (["plugin.py", "--with", "two words", "--", "true"], "give one package"),
        (["plugin.py", "--with", "plugbridge_kit", "--", "true"], "the kit is always there"),
        (["plugbridge.toml", "--", "true"], "is no Python script"),
    ],
)
def test_a_wrong_run_says_what_to_write(project, arguments, advice):
    done = plugbridge("run", *arguments, cwd=project)
    assert (done.returncode, advice in done.stderr) == (2, True)


def test_a_block_that_cannot_be_read_is_named(project):
    (project / "plugin.py").write_text("# /// script\n# dependencies = 5\n# ///\n")
    done = plugbridge("run", "plugin.py", "--", "true", cwd=project)
    assert done.returncode == 1
    assert re.search("plugin.py has a `# /// script` block that cannot be read: .*dependencies", done.stderr)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    (file := tmp_path_factory.mktemp("types") / "kinds.py").write_text(TYPES)
    return file


@pytest.fixture(scope="module")
def bridge(serve_for_module, script):
    return serve_for_module('[plugins.kinds]\npython = "kinds.py"', folder=script.parent)


def test_the_bridge_passes_what_pydantic_accepts(bridge):
    call = bridge.client().call(
        "kinds__accepts", colour="FF", word=" tea ", moment="2026-12-30 10:00", count="5"
    )
    assert call.value() == {"result": ["FF", "tea", "2026-12-30 10:00:00", "5"]}


def test_the_bridge_passes_what_pydantic_tidies_and_still_repairs(bridge):
    client = bridge.client()
    assert client.call("kinds__tidies", ids=[1, 1], size="M").value() == {"result": [1, "m"]}
    assert client.call("kinds__tidies", ids="[1]", size=None).value() == {"result": [1, "s"]}


@pytest.mark.parametrize("victim", ["bridge", "plugin"])
def test_no_grandchild_outlives_a_kill(serve, script, victim):
    bridge = serve(f'[plugins.kinds]\npython = "{script}"')
    call = bridge.client().call("kinds__family").started()
    parent = psutil.Process(int(call.progress()[0]["message"]))
    eventually(lambda: len(parent.children()) == 2)
    plugin = parent.parent()
    family = plugin.children(recursive=True)
    (bridge.process if victim == "bridge" else plugin).send_signal(signal.SIGKILL)
    eventually(lambda: all(map(is_gone, family)))


def test_content_in_a_list_reaches_the_client(bridge):
    result = bridge.client().call("kinds__chart").result()
    assert [block["type"] for block in result["content"]] == ["text", "image"]
    assert result["structuredContent"] == {"result": ["A chart:"]}


def test_arguments_that_the_kit_refuses_have_not_run_but_a_handlers_refusal_may_have(bridge):
    refused, raised = (bridge.client().call("kinds__halve", number=each).error() for each in (3, 2))
    assert (refused["code"], refused["source"], refused["may_have_run"]) == (
        "invalid_argument",
        "plugin",
        False,
    )
    assert re.search("number: .*must be even", refused["error"])
    assert (raised["code"], raised["may_have_run"]) == ("invalid_argument", True)


def test_the_log_and_list_show_what_the_plugin_left_out(bridge, script):
    bridge.line_with("join", REASON)
    listed = plugbridge("list", script).stdout
    assert re.search(rf"LEFT OUT +WHY\nkinds: tool join +{REASON}", listed)
    assert "kinds__chart" in listed
