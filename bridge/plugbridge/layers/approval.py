"""Lets a call go on only once a person has approved it: the caller, or an admin."""

import hashlib
import time

import msgspec
from msgspec.structs import replace

from plugbridge.approvals import Approvals, Ticket
from plugbridge.config.reviewable import reviewable
from plugbridge.core import jsontext
from plugbridge.core.call import Call, Handler
from plugbridge.core.capabilities import check_can_answer
from plugbridge.core.errors import CallError, too_large
from plugbridge.core.outcome import Outcome, Question, Questions, Resume
from plugbridge.tasks.storage import origin_of
from plugbridge.workers.checks import Checker

# The approver sees the arguments whole, laid out and with escapes, and nobody reads more than this.
MAX_SHOWN_BYTES = 256 * 1024

# The state of a later round is this, a ticket's id, a colon, and then the plugin's own state.
_PREFIX = "plugbridge-approval:"
_KEY = "approval"
# A form with no fields would do, but some clients accept such a form without showing it.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve this call", "default": False}},
    "required": ["approve"],
}


async def require_approval(approvals: Approvals, checker: Checker, call: Call, inner: Handler) -> Outcome:
    shown, digest = await _describe(checker, call)
    if call.resume and call.resume.state:
        return await _go_on(approvals, call, call.resume, digest, inner)
    # Answers that nobody asked for were not part of what is approved.
    call = replace(call, resume=None)
    if call.target.approve == "caller":
        return await _ask_caller(approvals, call, shown, digest)

    approval = await approvals.spend_or_request(origin_of(call.caller, call.target), digest, shown)
    if approval.state == "waiting":
        raise CallError(
            "approval_required",
            f"{call.target.name} has not run: an admin must first grant approval {approval.id}.",
            retryable=True,
            suggestion="Tell the user that id. Once it is granted, make exactly the same call again.",
            details={"approval_id": approval.id},
        )
    call.state.decided_by = approval.decided_by
    if approval.state == "denied":
        raise _denied(f"An admin denied this call of {call.target.name}.")
    try:
        return await _approved_round(approvals, call, digest, inner)
    finally:
        if not call.state.sent:
            await approvals.give_back(approval)


def has_ticket(resume: Resume) -> bool:
    """Whether this is a later round of a call that needed approval when it began."""
    return resume.state.startswith(_PREFIX)


async def _ask_caller(approvals: Approvals, call: Call, shown: str, digest: str) -> Outcome:
    params = {"message": f"Run {call.target.name} with these arguments?\n\n{shown}", "requestedSchema": _FORM}
    questions = Questions({_KEY: Question("elicitation/create", params)}, "", before_sending=True)
    try:
        check_can_answer(call.caller.capabilities, questions)
    except CallError:
        message = f"{call.target.name} needs the user's approval, and this client cannot be asked."
        raise _denied(message) from None
    return await _with_ticket(approvals, call, digest, questions)


async def _go_on(approvals: Approvals, call: Call, resume: Resume, digest: str, inner: Handler) -> Outcome:
    """A later round: the caller's own answer, or answers to the questions of an approved call."""
    if not has_ticket(resume):
        raise _start_again(f"{call.target.name} began to need approval during this call.")
    id, _, plugins_state = resume.state.removeprefix(_PREFIX).partition(":")
    ticket = await approvals.take(id, digest)
    if ticket is None:
        raise _start_again(
            "This call's approval has expired, has been used, or is from before the store restarted."
        )
    if ticket.decided_by:
        call.state.decided_by = ticket.decided_by
        call = replace(call, resume=Resume(resume.responses, plugins_state))
    elif call.target.approve == "admin":
        raise _start_again(f"{call.target.name} began to need an admin's approval during this call.")
    else:
        call.state.decided_by = call.caller.user
        if not _is_yes(resume.responses.get(_KEY)):
            raise _denied(f"The user did not approve this call of {call.target.name}.")
        call = replace(call, resume=None)
    try:
        return await _approved_round(approvals, call, digest, inner)
    finally:
        if not call.state.sent:
            await approvals.give_back_ticket(id, ticket)


async def _approved_round(approvals: Approvals, call: Call, digest: str, inner: Handler) -> Outcome:
    # A call whose replica was lost may have run, and one approval is for one run, whatever the tool's hints.
    outcome = await inner(replace(call, target=replace(call.target, repeatable=False)))
    if outcome.questions is None:
        return outcome
    try:
        return await _with_ticket(approvals, call, digest, outcome.questions)
    except CallError as error:
        error.may_have_run, error.retryable = True, False
        raise


async def _with_ticket(approvals: Approvals, call: Call, digest: str, questions: Questions) -> Outcome:
    ticket = Ticket(
        origin=origin_of(call.caller, call.target),
        digest=digest,
        expires=time.time() + approvals.timeout,
        decided_by=call.state.decided_by,
    )
    id = await approvals.issue(ticket)
    return Outcome(questions=replace(questions, state=f"{_PREFIX}{id}:{questions.state}"))


async def _describe(checker: Checker, call: Call) -> tuple[str, str]:
    """The arguments as the approver sees them, and a digest of all that the approval is bound to."""
    size = len(call.arguments.data)
    if size <= MAX_SHOWN_BYTES:
        shown = (await checker.apply(call, lay_out, call.arguments)).value
        size = len(shown.encode())
    if size > MAX_SHOWN_BYTES:
        raise too_large("The text of the arguments", size, MAX_SHOWN_BYTES, "what an approver is shown")
    caller, target = call.caller, call.target
    bound = jsontext.encode([caller.tenant, caller.user, target.plugin, target.own_name, target.name, shown])
    return shown, hashlib.sha256(bound).hexdigest()


def lay_out(arguments: object) -> str:
    """Keys are sorted, since a model that repeats a call may give them in another order."""
    return reviewable(msgspec.json.format(jsontext.encode_sorted(arguments)).decode())


def _is_yes(answer: object) -> bool:
    match answer:
        case {"action": "accept", "content": {"approve": True}}:
            return True
    return False


def _start_again(message: str) -> CallError:
    suggestion = "If it is still wanted, call the tool again from the start."
    return CallError("approval_denied", message, suggestion=suggestion)


def _denied(message: str) -> CallError:
    return CallError("approval_denied", message, suggestion="Tell the user. Do not try to do it another way.")
