"""Shows what a proposed entry lets a package do."""

from collections.abc import Iterator

from plugbridge.cli.add import credentials
from plugbridge.cli.add.describing import wider_claims
from plugbridge.cli.add.grants import covers, in_order
from plugbridge.cli.add.proposal import Proposal
from plugbridge.cli.add.showing import section
from plugbridge.packages.format import NeededCredential

_NO_SANDBOX = "no sandbox: it can reach all that the bridge's user can"


def show_permissions(proposal: Proposal) -> None:
    section("Credentials", (_credential(proposal, each) for each in proposal.new_credentials), whole=True)
    lines = [f"it may {each}" for each in in_order(proposal.grants)]
    alone = "it may reach only its own code and data folder" if proposal.is_sandboxed else _NO_SANDBOX
    section("Sandbox", lines or [alone], whole=True)


def show_changed_permissions(proposal: Proposal) -> None:
    section("Wider permissions", list(_wider(proposal)) or ["none"], whole=True)
    section("Narrower permissions", _narrower(proposal))
    if not proposal.is_sandboxed:
        section("Sandbox", [_NO_SANDBOX])


def show_notes(proposal: Proposal) -> None:
    notes = [proposal.package.catalog.caveat]
    for grant in proposal.new_asks:
        if grant.is_missing:
            notes.append(f"It asks to {grant}, which does not exist, and so is not granted.")
    for path in proposal.settings.unread():
        notes.append(
            f"The variable or file of {'.'.join(path)} cannot be read here. "
            "So its value is not checked, and gives the sandbox no path or host."
        )
    section("Notes", filter(None, notes))


def _wider(proposal: Proposal) -> Iterator[str]:
    if not proposal.is_sandboxed and proposal.old_entry.get("sandbox") is not False:
        yield _NO_SANDBOX
    yield from (
        f"it may {each}" for each in in_order(proposal.grants) if not covers(proposal.old_grants, each)
    )
    yield from (f"credential {_credential(proposal, each)}" for each in proposal.new_credentials)
    if proposal.earlier:
        yield from wider_claims(proposal.earlier, proposal.package)


def _narrower(proposal: Proposal) -> Iterator[str]:
    grants, entry = proposal.grants, proposal.entry
    for each in proposal.old_grants if proposal.is_sandboxed else ():
        if not covers(grants, each):
            yield f"it may no longer {each}"
    for each in grants:
        if each not in proposal.old_grants and covers(proposal.old_grants, each):
            yield f"it may still {each}"
    for needed in credentials.needed_by(proposal.earlier):
        if credentials.is_granted(proposal.old_entry, needed) and not credentials.is_granted(entry, needed):
            yield f"it no longer gets the credential {needed.name}"


def _credential(proposal: Proposal, credential: NeededCredential) -> str:
    text, before = credential.name, proposal.file.before
    if credential.variable:
        text += f", in {credential.variable}, so each user gets their own process and data folder"
    if credential.name not in before.get("credentials", {}):
        return f"{text}: new, and each user connects their own"
    others = [
        id for id in credentials.users_of(credential.name, before.get("plugins", {})) if id != proposal.id
    ]
    purpose = f"for {', '.join(others)}" if others else "before"
    return f"{text}: it ALREADY EXISTS, so this package gets the keys that users connected {purpose}"
