"""The cases for a plugin that declares credentials."""

from pathlib import Path

from grpc import StatusCode

from plugbridge.check.findings import Verdict, report, status_of
from plugbridge.check.leaks import stand_in
from plugbridge.check.protocol import UNKNOWN, request_for
from plugbridge.check.subject import RPC_TIMEOUT, Subject
from plugbridge.config import ConfigError
from plugbridge.config.credentials import CredentialName
from plugbridge.config.entry import Entry
from plugbridge.config.reader import read
from plugbridge_proto.v1 import plugin_pb2 as pb


async def credential_names(subject: Subject) -> None:
    report(
        "fail",
        (
            f"No operator can grant {name!r}"
            for name in subject.manifest.credential_names
            if not _is_legal(name)
        ),
        'Use lower-case letters and digits, with "-" or "_" between them.',
    )


def _is_legal(name: str) -> bool:
    """As the key of a `[credentials.<name>]`."""
    try:
        read(dict[CredentialName, bool], Entry.of({name: True}, Path()))
    except ConfigError:
        return False
    return True


async def renewal(subject: Subject) -> None:
    values = {name: stand_in() for name in subject.manifest.credential_names}
    request = request_for(renewal=pb.CredentialRenewal(call_id=UNKNOWN), credentials=values)
    exchange = await subject.exchange(request, False, RPC_TIMEOUT)
    fix = (
        "On a `renewal`, replace the credentials of the running call with that id. Answer at once with an "
        "empty CallResult, also if there is no such call."
    )
    if exchange.failure and exchange.failure.code() is StatusCode.UNIMPLEMENTED:
        lasting = [tool.name for tool in subject.manifest.tools if tool.background and tool.credentials]
        report("warn", (f"Without renewal, {name} may outlast its access token" for name in lasting), fix)
        raise Verdict("skip", "Renewal is not implemented, which is allowed")
    if exchange.failure:
        raise Verdict("fail", f"A renewal for an unknown call answered {status_of(exchange.failure)}", fix)
    if not exchange.events[0].done.HasField("result"):
        raise Verdict("fail", "A renewal for an unknown call did not give a result", fix)


async def credential_leaks(subject: Subject) -> None:
    if not subject.leaks.watched:
        raise Verdict("skip", "No sample ran with a credential")
    if subject.process:
        subject.process.output.tail()  # It reads what has been printed so far.
    report(
        "fail",
        subject.leaks.found,
        "Keep credentials out of errors and logs. An HTTP library's error may quote a URL or a header.",
    )
