"""Every configuration in the documentation loads, and the reference defines every key exactly once."""

import re
import typing
from collections import Counter

import pytest

from harness import ROOT
from harness.docs import PAGES, sections
from harness.documented_configs import configs_in, load_documented
from plugbridge.config import Config
from plugbridge.config.kinds import NOT_KEYS, PLUGIN_TYPES
from plugbridge.config.plugins import PluginConfig

CONFIGS = configs_in(ROOT)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_documented_configuration_loads(name, tmp_path):
    load_documented(CONFIGS[name], tmp_path)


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
    "PluginWithSettings": "Launch keys",
    "SandboxConfig": "Launch keys",
    "RemotePlugin": "Remote plugins",
    "McpPlugin": "MCP servers",
    "PackagePlugin": "Packages",
    "RestService": "REST services",
    "GrpcService": "gRPC services",
    "CollectConfig": "gRPC services",
    "PromptConfig": "Tools and prompts",
    "ToolConfig": "Tools only",
    "Reserve": "Tools only",
    "RateLimit": "Rate limits",
    "TlsConfig": "TLS",
    "ServerOAuthConfig": "MCP servers",
    "CredentialConfig": "Credentials",
    "OAuthConfig": "Credentials",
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
    "ApprovalsConfig": "Approvals",
    "HistoryConfig": "History",
    "StateConfig": "State",
}
# These tables are defined in their parent's section, as dotted keys.
PREFIXES = {
    "BreakerConfig": "breaker.",
    "LlmGrant": "llm.",
    "SandboxConfig": "sandbox.",
    "OAuthConfig": "oauth.",
    "ServerOAuthConfig": "oauth.",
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
        # Its tables have sections of their own, and `load` sets two fields that are no keys.
        keys = {key for key, kind in typing.get_type_hints(Config).items() if not tables(kind)}
        return keys - {"sources", "named_files", "private_paths"}
    inherited = {key for base in table.__bases__ for key in getattr(base, "__struct_fields__", ())}
    return set(table.__struct_fields__) - inherited - set(NOT_KEYS)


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
