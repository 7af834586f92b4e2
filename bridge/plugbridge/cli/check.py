"""`plugbridge check`."""

import json
import logging
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from plugbridge import config
from plugbridge.check import check
from plugbridge.check.findings import Finding
from plugbridge.check.samples import read_samples
from plugbridge.cli import BadUsage
from plugbridge.cli.lifecycle import run
from plugbridge.config.access import TlsConfig
from plugbridge.config.assignments import settings_from
from plugbridge.config.kinds.address import RemotePlugin
from plugbridge.config.kinds.command import CommandPlugin
from plugbridge.config.kinds.python import ScriptPlugin
from plugbridge.telemetry import log
from plugbridge_kit._common.logfmt import one_line

_COLOURS = {"pass": "green", "fail": "red", "warn": "yellow", "skip": None}


def check_plugin(
    command: Sequence[str],
    address: str | None,
    transport: str | None,
    samples: Path | None,
    assignments: Sequence[str],
    pass_env: Sequence[str],
    as_json: bool,
    **tls_options: Any,
) -> None:
    tls = {name.removeprefix("tls_"): value for name, value in tls_options.items() if value}
    if bool(command) == (address is not None) or (transport and not command):
        raise BadUsage("Give either --address ADDR, or [--transport T] -- COMMAND, as in: check -- ./plugin")
    if tls and command:
        raise BadUsage(
            "The --tls options go with --address. A COMMAND is given a certificate by the checker."
        )
    if assignments and not command:
        raise BadUsage("--set goes with a COMMAND. A running plugin has its settings already.")
    if pass_env and not command:
        raise BadUsage("--pass-env goes with a COMMAND. A running plugin has its environment already.")
    if any("=" in name for name in pass_env):
        raise BadUsage("--pass-env takes only a name, as in: NAME=value plugbridge check --pass-env NAME ...")
    try:
        plugin = _plugin(command, pass_env, address, TlsConfig(**tls) if tls else None)
        plugin = plugin.with_settings(settings_from(assignments))
        calls = read_samples(samples) if samples else []
    except ValueError as error:
        raise BadUsage(str(error)) from None
    log.log.disabled = True  # The findings say what the warnings would.
    log.output.disabled = log.log.level > logging.INFO
    transports = ["address"] if address else [transport] if transport else ["tcp", "unix"]
    run(_report(check(plugin, transports, calls), as_json))


def _plugin(
    command: Sequence[str], pass_env: Sequence[str], address: str | None, tls: TlsConfig | None
) -> config.PluginConfig:
    # Names and URIs are checked as the plugin gives them.
    unchanged: dict[str, Any] = {"prefix": False, "absolute_uris": True}
    if address is not None:
        return RemotePlugin(
            address=config.check_address(address, Path.cwd()), tls=tls, insecure=tls is None, **unchanged
        )
    is_script = len(command) == 1 and command[0].endswith(".py")
    if not (Path(command[0]).is_file() if is_script else shutil.which(command[0])):
        raise ValueError(
            f"{command[0]}: no such program, or it is not executable. "
            "Build it first, or put its interpreter before it."
        )
    launch: dict[str, Any] = {"env": {"PLUGBRIDGE_LOG_LEVEL": "info"}, "pass_env": tuple(pass_env)}
    if is_script:
        return ScriptPlugin(python=Path(command[0]).absolute(), **launch, **unchanged)
    return CommandPlugin(command=tuple(command), **launch, **unchanged)


async def _report(findings: AsyncIterator[Finding], as_json: bool) -> int:
    seen = []
    async for finding in findings:
        seen.append(finding)
        if not as_json:
            status = click.style(finding.status.upper(), fg=_COLOURS[finding.status])
            click.echo(f"{status}  {finding.case:<20} {one_line(finding.problem)}".rstrip())
            if finding.fix:
                click.echo(f"{'':27}Fix: {finding.fix}")
    counts = Counter[str](finding.status for finding in seen)
    if as_json:
        print(json.dumps({"ok": not counts["fail"], "cases": msgspec.to_builtins(seen)}, indent=2))
    else:
        print("\n{} passed, {} failed, {} warnings, {} skipped".format(*(counts[each] for each in _COLOURS)))
    return int(counts["fail"] > 0)
