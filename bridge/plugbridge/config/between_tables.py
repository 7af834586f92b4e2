"""The rules that span tables. Each waits until the keys that it depends on are known."""

import difflib
import os
from collections.abc import Iterator

from .address import is_local
from .entry import ConfigError, Entry, joined
from .reading import Reading
from .settings import Config
from .spending import ModelConfig


def mistakes_between_tables(config: Config, root: Entry, reading: Reading) -> Iterator[ConfigError]:
    for rule in (_model_grants, _toolsets_of_tokens, _groups, _judges, _credentials, _sandbox_grants):
        yield from rule(config, root, reading)


def knows_prefix(id: str, root: Entry, reading: Reading) -> bool:
    """Whether it is certain if that plugin's names begin with its id."""
    entry = root.under("plugins")[id].table.get("prefix")
    return entry is None or reading.knows(entry.key)


def _model_grants(config: Config, root: Entry, reading: Reading) -> Iterator[ConfigError]:
    for id, plugin in config.plugins.items():
        if plugin.llm and "llm" not in root.table:
            yield root.error(f"plugins.{id}.llm grants models, but there is no [llm]; add it, with base_url")
        if not (plugin.llm and config.llm):
            continue
        llm = root.table["llm"]
        if "listen" not in llm.table and not all(map(is_local, plugin.addresses)):
            yield llm.error(f"plugin {id} is on another machine; add listen, so that it can connect")
        if config.budget and config.budget.limits_cost and reading.knows(f"plugins.{id}.llm"):
            for name in plugin.llm.models:
                model = config.llm.models.get(name) or ModelConfig()
                if None in (model.input_price, model.output_price) and reading.knows(
                    joined("llm.models", name)
                ):
                    yield llm.error(
                        f"the budget limits cost, so models.{name} needs input_price and output_price"
                    )


def _toolsets_of_tokens(config: Config, root: Entry, reading: Reading) -> Iterator[ConfigError]:
    stand_ins = _stand_ins(root)
    for token in config.auth.tokens if config.auth else ():
        user = "" if token.user in stand_ins else f" of {token.user}"
        for name in token.toolsets or ():
            if name not in root.under("toolsets") and name not in stand_ins:
                yield root.table["auth"].error(f"a token{user} names no known toolset in {name!r}")


def _groups(config: Config, root: Entry, reading: Reading) -> Iterator[ConfigError]:
    jwt = config.auth.jwt if config.auth else None
    if (jwt and jwt.groups_claim) or not reading.knows("auth.jwt.groups_claim"):
        return
    for name, toolset in config.toolsets.items():
        if toolset.groups:
            yield root.table["toolsets"].error(
                f"{name}.groups would confine nobody; set groups_claim under [auth.jwt]"
            )


def _judges(config: Config, root: Entry, reading: Reading) -> Iterator[ConfigError]:
    if not all(each.prefix and knows_prefix(id, root, reading) for id, each in config.plugins.items()):
        return
    for rule in config.guardrails:
        if (
            rule.tool
            and rule.tool.partition("__")[0] not in config.plugins
            and rule.tool not in _stand_ins(root)
        ):
            yield root.table["guardrails"].error(
                f'no enabled plugin has {rule.tool}; write "<plugin id>__<tool>"'
            )


def _credentials(config: Config, root: Entry, reading: Reading) -> Iterator[ConfigError]:
    defined = root.under("credentials")
    for id, entry in root.under("plugins").items():
        plugin = config.plugins[id]
        for name in plugin.granted_credentials:
            is_its_own = name == id and plugin.own_credential
            if name not in defined and not is_its_own and name not in _stand_ins(entry):
                nearest = difflib.get_close_matches(name, defined, 1)
                fix = f"did you mean {nearest[0]}?" if nearest else f"add [credentials.{name}]"
                yield entry.error(f"uses the credential {name!r}, which is not defined; {fix}")
        if plugin.own_credential and id in defined:
            yield entry.table["oauth"].error(
                f"gives a credential the plugin's id as its name, and [credentials.{id}] has that; rename one"
            )
    lacks_keys = not config.state.seal_keys and reading.knows("state.seal_keys")
    if config.all_credentials and config.state.url and lacks_keys:
        yield root.table["state"].error(
            "needs seal_keys, with which every bridge encrypts users' credentials; "
            'add seal_keys = ["${SEAL_KEY}"], and make the key with: openssl rand -hex 32'
        )


def _sandbox_grants(config: Config, root: Entry, reading: Reading) -> Iterator[ConfigError]:
    for id, plugin in config.plugins.items():
        sandbox, table = plugin.confinement, root.under("plugins")[id].under("sandbox")
        for key, paths in (("read", sandbox.read), ("write", sandbox.write)) if sandbox else ():
            if not (paths and reading.knows(table[key].key)):
                continue
            for path, entry in zip(paths, table[key].value, strict=True):
                if any(
                    path.resolve().is_relative_to(os.path.realpath(each)) for each in config.private_paths
                ):
                    problem = "is the bridge's configuration, a secret or its state, which no sandbox may see"
                    yield entry.error(problem, quote=True)


def _stand_ins(entry: Entry) -> set[str]:
    return {each.stand_in for each in entry.walk() if each.stand_in}
