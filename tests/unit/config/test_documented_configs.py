"""Every configuration in the documentation loads, and every key is documented."""

import re
import textwrap
import tomllib
import typing

import pytest
import trustme

from harness import ROOT
from harness.docs import sections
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


REFERENCE = "reference/configuration.md"
ACCESS, BUDGETS, LLM = "operators/access.md", "operators/budgets.md", "operators/llm.md"
# The page that documents each table, and the headings of its sections there.
SECTIONS = {
    "Config": (REFERENCE, "The bridge"),
    "HttpConfig": (REFERENCE, "HTTP"),
    "Limits": (REFERENCE, "Limits"),
    "StateConfig": (REFERENCE, "Shared state"),
    "PluginConfig": (REFERENCE, "Plugins"),
    "ScriptPlugin": (REFERENCE, "Plugins", "Launch keys"),
    "CommandPlugin": (REFERENCE, "Plugins", "Launch keys"),
    "RemotePlugin": (REFERENCE, "Plugins"),
    "GrpcService": ("operators/grpc.md", "An existing gRPC service as tools"),
    "McpPlugin": ("operators/mcp-servers.md", "Existing MCP servers"),
    "CollectConfig": ("operators/grpc.md", "An existing gRPC service as tools"),
    "BreakerConfig": (REFERENCE, "Plugins"),
    "PromptConfig": (REFERENCE, "Plugins"),
    "ToolConfig": (REFERENCE, "Tools"),
    "ToolsetConfig": ("operators/toolsets.md", "Toolsets"),
    "TasksConfig": ("operators/long-calls.md", "`[tasks]`"),
    "HistoryConfig": ("operators/history.md", "`[history]`"),
    "AuthConfig": (ACCESS, "`[auth]`"),
    "TokenConfig": (ACCESS, "`[auth]`"),
    "JwtConfig": (ACCESS, "`[auth]`"),
    "RateLimit": (ACCESS, "Scopes and rate limits"),
    "TlsConfig": (ACCESS, "Remote plugins"),
    "IdentityConfig": (ACCESS, "Remote plugins"),
    "BudgetConfig": (BUDGETS, "Budgets"),
    "Allowance": (BUDGETS, "Budgets"),
    "Reserve": (BUDGETS, "Budgets"),
    "LlmConfig": (LLM, "Calling a model"),
    "LlmGrant": (LLM, "Calling a model"),
    "ModelConfig": (LLM, "Calling a model"),
    "GuardrailConfig": ("operators/guardrails.md", "Guardrails", "A plugin as the judge"),
}
# These tables share a section with others, so a row counts for one only if it also has this name.
NAMED_IN_ROW = {
    "BreakerConfig": "breaker",
    "CollectConfig": "collect",
    "PromptConfig": "prompts",
    "TokenConfig": "tokens",
    "JwtConfig": "jwt",
    "TlsConfig": "tls",
    "IdentityConfig": "[identity]",
    "Reserve": "reserve",
    "LlmGrant": "llm",
    "ModelConfig": "models.<model>",
}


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
        found.add(annotation)
    return found


def keys_to_document(table):
    keys = set(table.__struct_fields__) - {"debug"}  # Set by `call --debug`, and not a key.
    if table is Config:
        # Its tables have sections of their own, and `sources` is set by `load`.
        return {key for key, kind in typing.get_type_hints(Config).items() if not tables(kind)} - {"sources"}
    if table.__name__ in ("GrpcService", "McpPlugin"):
        # Its page leaves the keys of every launched plugin to the reference.
        return keys - set(PLUGIN_TYPES["command"].__struct_fields__)
    if table in PLUGIN_TYPES.values():
        return keys - set(PluginConfig.__struct_fields__)
    return keys


def keys_in_rows(text, table):
    name = NAMED_IN_ROW.get(table.__name__)
    for row in re.findall(r"^\|(.*)", text, re.MULTILINE):
        if name is None:
            yield from re.findall("`([^`]+)`", row.split("|")[0])
        elif f"`{name}`" in row:
            yield from re.findall("`([^`]+)`", row)


def keys_in_example(value, annotation, table):
    """The keys that parsed TOML sets in `table`, and not in another table that has keys of the same name."""
    if isinstance(value, list):
        for item in value:
            yield from keys_in_example(item, annotation, table)
    elif not isinstance(value, dict):
        return
    elif typing.get_origin(annotation) is dict:
        yield from keys_in_example(list(value.values()), typing.get_args(annotation)[1], table)
    elif is_table(annotation) and annotation is not PluginConfig:
        if issubclass(annotation, table):
            yield from value
        for key, kind in typing.get_type_hints(annotation).items():
            yield from keys_in_example(value.get(key), kind, table)
    else:
        for part in parts(annotation):
            yield from keys_in_example(value, part, table)


@pytest.mark.parametrize("table", sorted(tables(Config), key=str), ids=lambda table: table.__name__)
def test_every_key_is_documented(table):
    """In a table row or a TOML example, in the section that is about its table."""
    page, *headings = SECTIONS[table.__name__]
    texts = dict(sections(ROOT / "docs" / page))
    text = "".join(texts[heading] for heading in headings)
    documented = set(keys_in_rows(text, table))
    for example in FENCE.findall(text):
        documented.update(keys_in_example(tomllib.loads(example), Config, table))
    assert keys_to_document(table) - documented == set()
