"""`plugbridge check`: holds a plugin, as a black box, to each duty in the contract."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from plugbridge.check import credentials, description, protocol, results, settings, stopping
from plugbridge.check.findings import Finding, judge
from plugbridge.check.samples import Sample
from plugbridge.check.subject import Subject
from plugbridge.check.tls import tls
from plugbridge.config import PluginConfig
from plugbridge.plugins.runners import StartFailed
from plugbridge.plugins.settings import BrokenSchema, NeedsSettings

# Those that may leave work running come last, where they can spoil no other.
_CASES = (
    description.stable_describe,
    description.left_out,
    description.names,
    description.duplicates,
    description.schemas,
    description.portable_schemas,
    description.resource_uris,
    description.annotations,
    description.name_length,
    description.descriptions,
    protocol.unknown_target,
    protocol.cancel_unknown,
    protocol.message_size,
    results.results,
    results.stream_done,
    results.big_integers,
    stopping.deadline,
    stopping.dropped_rpc,
    stopping.cancel,
    stopping.describe_under_load,
)
_CREDENTIAL_CASES = credentials.credential_names, credentials.renewal, credentials.credential_leaks

_START_FIXES = {
    "tcp": 'Listen at $PLUGBRIDGE_ADDRESS when it is "127.0.0.1:PORT", and answer Describe.',
    "unix": 'Listen at $PLUGBRIDGE_ADDRESS when it is "unix:/path", or have operators set transport = "tcp".',
    "address": "Start the plugin at this address, with no PLUGBRIDGE_SECRET. For TLS, give --tls-ca.",
}

_SETTINGS_FIXES: dict[type[StartFailed], str] = {
    NeedsSettings: "Give the checker settings that work, each with --set NAME=VALUE.",
    BrokenSchema: "Make settings_schema_json the text of a JSON Schema, with no $ref to other documents.",
}


async def check(
    config: PluginConfig, transports: Sequence[str], samples: Sequence[Sample]
) -> AsyncIterator[Finding]:
    """Tries each transport, one copy of the plugin at a time, and runs the cases on the last that works."""
    findings: dict[str, Finding] = {}
    working: list[tuple[PluginConfig, str]] = []
    subject = secret = None
    folder = TemporaryDirectory(prefix="plugbridge-check-")
    if config.launch:
        config = config.launch.for_instance((), Path(folder.name), is_one_of_many=False, credentials={})
    try:
        for transport in transports:
            if subject:
                await subject.close()
            attempt = replace(config.launch, transport=transport) if config.launch else config
            subject, findings[transport] = await _start(attempt, transport, samples)
            if subject:
                config = subject.config  # Its settings now have the types that it wants.
                working.append((config, transport))
                secret = secret or await judge(protocol.secret, subject)
        for finding in findings.values():
            # One transport is enough.
            yield replace(finding, status="warn") if working and finding.status == "fail" else finding
        if secret is None:
            return
        yield secret
        if subject is None:
            subject, again = await _start(*working[-1], samples)
            if subject is None:
                yield again
                return
        for case in _cases_for(subject):
            finding = await judge(case, subject)
            if finding.status == "fail" and (crash := await subject.crash()):
                yield Finding(finding.case, "fail", f"The plugin {crash}", "Mend the crash, and check again.")
                return
            yield finding
        await subject.close()
        closed, subject = subject, None
        if closed.manifest.settings_schema_json:
            yield await judge(settings.wrong_settings, closed)
        yield await judge(tls, working[0][0])
    finally:
        with folder:
            if subject:
                await subject.close()


def _cases_for(subject: Subject) -> Iterator[Callable[[Subject], Awaitable[None]]]:
    yield from _CASES
    if subject.manifest.settings_schema_json:
        yield settings.settings_schema
    if subject.manifest.credential_names:
        yield from _CREDENTIAL_CASES
    yield stopping.exit_on_term


async def _start(
    config: PluginConfig, transport: str, samples: Sequence[Sample]
) -> tuple[Subject | None, Finding]:
    case = f"start-{transport}"
    try:
        return await Subject.start(config, samples), Finding(case, "pass")
    except StartFailed as failure:
        fix = _SETTINGS_FIXES.get(type(failure), _START_FIXES[transport])
        return None, Finding(case, "fail", f"The plugin {failure}{failure.quoted}", fix)
