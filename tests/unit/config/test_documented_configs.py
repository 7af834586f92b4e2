"""Every configuration in the documentation loads, and the reference defines every key exactly once."""

import re
import textwrap
import tomllib
import typing
from collections import Counter

import pytest
import trustme

from harness import ROOT
from harness.docs import PAGES, sections
from plugbridge.config import Config, load
from plugbridge.config.kinds import PLUGIN_TYPES
from plugbridge.config.plugins import PluginConfig

FENCE = re.compile(r"^ *```toml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def blocks():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        for number, block in enumerate(FENCE.findall(page.read_text(encoding="utf-8")), 1):
            if re.search(rf"^ *\[+({'|'.join(Config.__struct_fields__)})\b", block, re.MULTILINE):
                yield pytest.param(textwrap.dedent(block), id=f"{page.name}-{number}")


@pytest.mark.parametrize("block", list(blocks()))
def test_a_documented_configuration_loads(block, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", block):
        monkeypatch.setenv(name, "e" * 64)
    folder = tmp_path / "project"
    folder.mkdir()
    # A block may show only some keys of a plugin, so an earlier source says where each plugin is.
    earlier = ""
    for plugin_id, plugin in tomllib.loads(block).get("plugins", {}).items():
        earlier += f'[plugins.{plugin_id}]\ncommand = ["example"]\n'
        for key in plugin.keys() & {"python", "env_file", "cwd", "descriptor_set"}:
            path = (folder / plugin[key]).resolve()
            assert path.is_relative_to(tmp_path.resolve()), "use relative paths in examples"
            (path if key == "cwd" else path.parent).mkdir(parents=True, exist_ok=True)
            path.touch()
    for name in re.findall(r'"([\w-]+\.pem)"', block):
        (folder / name).write_bytes(trustme.CA().private_key_pem.bytes())
    (folder / "earlier.toml").write_text(earlier)
    (folder / "plugbridge.toml").write_text(block, encoding="utf-8")
    load([str(folder / "earlier.toml"), str(folder / "plugbridge.toml")])


REFERENCE = ROOT / "docs/reference/configuration.md"
# The section of the reference that defines each table's keys.
SECTIONS = {
    "Config": "Top-level keys",
    "PluginConfig": "Plugins",
    "BreakerConfig": "Plugins",
    "LlmGrant": "Plugins",
    "ScriptPlugin": "Launched plugins",
    "CommandPlugin": "Launched plugins",
    "LaunchedPlugin": "Launch keys",
    "RemotePlugin": "Remote plugins",
    "McpPlugin": "MCP servers",
    "GrpcService": "gRPC services",
    "CollectConfig": "gRPC services",
    "PromptConfig": "Tools and prompts",
    "ToolConfig": "Tools only",
    "Reserve": "Tools only",
    "RateLimit": "Rate limits",
    "TlsConfig": "TLS",
    "HttpConfig": "HTTP",
    "Limits": "Limits",
    "AuthConfig": "Authentication",
    "TokenConfig": "Tokens",
    "JwtConfig": "JWTs",
    "IdentityConfig": "Identity",
    "ToolsetConfig": "Toolsets",
    "GuardrailConfig": "Guardrails",
    "BudgetConfig": "Budget",
    "Allowance": "Allowances",
    "LlmConfig": "LLM gateway",
    "ModelConfig": "LLM gateway",
    "TasksConfig": "Tasks",
    "HistoryConfig": "History",
    "StateConfig": "State",
}
# These tables are defined in their parent's section, as dotted keys.
PREFIXES = {
    "BreakerConfig": "breaker.",
    "LlmGrant": "llm.",
    "CollectConfig": "collect.",
    "Reserve": "reserve.",
    "ModelConfig": "models.<model>.",
}
KEY_TABLE = re.compile(r"^\| Key\b.*\n((?:\|.*\n)+)", re.MULTILINE)


def is_table(annotation):
    return hasattr(annotation, "__struct_fields__")


def parts(annotation):
    """The types directly inside a type. A plugin may be of any of the plugin types."""
    if annotation is PluginConfig:
        return [*PLUGIN_TYPES.values()]
    if is_table(annotation):
        return typing.get_type_hints(annotation).values()
    return typing.get_args(annotation)


def tables(annotation):
    found = set().union(*map(tables, parts(annotation)))
    if is_table(annotation):
        found.update(base for base in annotation.__mro__ if base.__module__.startswith("plugbridge."))
    return found


def own_keys(table):
    """A table's keys, less those that it inherits."""
    if table is Config:
        # Its tables have sections of their own, and `sources` is set by `load`.
        return {key for key, kind in typing.get_type_hints(Config).items() if not tables(kind)} - {"sources"}
    inherited = {key for base in table.__bases__ for key in getattr(base, "__struct_fields__", ())}
    return set(table.__struct_fields__) - inherited - {"debug"}  # Set by `call --debug`, and not a key.


def definitions(page):
    """Each key in the first column of a table headed "Key", with its page and section."""
    for heading, text in sections(page):
        for row in "".join(KEY_TABLE.findall(text)).splitlines():
            for key in re.findall("`([^`]+)`", row.split("|")[1]):
                yield page, heading, key


def test_the_reference_defines_each_key_once_and_no_other_page_defines_any():
    expected = Counter(
        (REFERENCE, SECTIONS[table.__name__], PREFIXES.get(table.__name__, "") + key)
        for table in tables(Config)
        for key in own_keys(table)
    )
    defined = Counter(definition for page in PAGES for definition in definitions(page))
    assert list(expected - defined) == [], "these keys are not defined"
    assert list(defined - expected) == [], "these are defined twice, in the wrong place, or are not keys"
