"""`plugbridge settings`."""

import difflib
import logging
import os
import re
from collections.abc import Sequence

import click

from plugbridge.cli import BadUsage
from plugbridge.cli.lifecycle import load, run
from plugbridge.cli.one_shot import one_shot_bridge
from plugbridge.cli.settings_table import table_for
from plugbridge.config import Config
from plugbridge.config.fields import PLUGIN_ID
from plugbridge.config.plugin_settings import VARIABLE
from plugbridge.plugins.plugin import Plugin
from plugbridge.plugins.settings import PROBLEM
from plugbridge.plugins.settings.secrets import Mask
from plugbridge.telemetry.log import log
from plugbridge_kit._common.logfmt import one_line


def show(words: Sequence[str]) -> None:
    log.disabled = log.level > logging.INFO  # It says itself what went wrong.
    names_plugin = bool(words and re.fullmatch(PLUGIN_ID, words[-1]) and not os.path.isfile(words[-1]))  # noqa: PTH113
    config = load(words[:-1] if names_plugin else words)
    ids = [id for id, each in config.plugins.items() if each.given_settings or each.addresses]
    if names_plugin:
        ids = [_checked(words[-1], ids, config)]
    elif not ids:
        raise BadUsage("Only a plugin with python, command, package or address has settings; there is none.")
    run(_show(config, ids))


def _checked(id: str, takers: list[str], config: Config) -> str:
    if id in takers:
        return id
    if id in config.plugins:
        raise BadUsage(
            f"Plugin {id} has no settings. Only one with python, command, package or address does."
        )
    nearest = difflib.get_close_matches(id, takers, 1)
    hint = f"Did you mean {nearest[0]}?" if nearest else f"There are: {', '.join(config.plugins)}."
    raise BadUsage(f"{id} is neither a file nor an enabled plugin. {hint}")


async def _show(config: Config, ids: list[str]) -> int:
    async with one_shot_bridge(config, "list", ids) as bridge:
        await bridge.registry.started()
        plugins = list(bridge.registry.plugins.values())
        described = [each for each in plugins if each.review.schema or each.problem in ("", PROBLEM)]
        if described:
            print("\n\n".join("\n".join(_lines(each)) for each in described))
        for plugin in plugins:
            if plugin.problem:
                click.echo(one_line(f"Plugin {plugin.id} {plugin.diagnosis}"), err=True)
        return int(len(described) < len(plugins))


def _lines(plugin: Plugin) -> list[str]:
    schema, given = plugin.review.schema, plugin.review.settings
    if schema is None:
        return [f"# Plugin {plugin.id} takes no settings."]
    if given is None:
        heading = f"# Plugin {plugin.id} runs elsewhere. Give it these there, as a JSON object in {VARIABLE}."
        return [heading, *table_for(schema.root)]
    # The plugin may have made a description or a default out of a secret.
    return [f"[plugins.{plugin.id}.settings]", *table_for(schema.root, Mask(given, schema))]
