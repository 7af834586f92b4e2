"""Gives a call its caller's credentials, keeps them fresh, and keeps them out of its errors and events."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from plugbridge.core.call import Call, Credentials, Handler
from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CHECK_FIRST, CallError
from plugbridge.core.outcome import Outcome
from plugbridge.core.secrets.credentials import given_out
from plugbridge.credentials.asking import CredentialRequired
from plugbridge.credentials.vault import Vault
from plugbridge.layers.secrets import hide_secrets, with_filtered_events
from plugbridge_kit._common.redaction import without_credentials

# A running call's token is looked at after half of its remaining life, but no more often than this.
MIN_RENEWAL_WAIT = 0.25
# And this often once it has expired, which is the shortest pause after a failed refresh.
EXPIRED_RENEWAL_WAIT = 5.0


async def require_credentials(vault: Vault, call: Call, inner: Handler) -> Outcome:
    user, tokens = (call.caller.tenant, call.caller.user), {}
    for name in call.target.credentials:
        if (token := vault.cached(user, name) or await vault.token(user, name)) is None:
            raise CredentialRequired(vault, name)
        tokens[name] = token
    credentials = Credentials({name: token.value for name, token in tokens.items()})
    call = replace(call, credentials=credentials)
    renewals = [
        _Renewal(vault, call, name, token.expires_at)
        for name, token in tokens.items()
        if _renewal_wait(token.expires_at) < call.time_remaining
    ]
    try:
        return await inner(call)
    except CallError as error:
        _hide(credentials, error)  # A check of the result may have quoted it.
        raise
    finally:
        for renewal in renewals:
            renewal.cancel()


async def handle_refusal(vault: Vault, call: Call, inner: Handler) -> Outcome:
    """If a service refuses a token, the call runs once more with a new one, where that is safe."""
    try:
        return await _attempt(call, inner)
    except CallError as error:
        if not (names := _refused_names(call, error)):
            raise
        may_have_run = not _changed_nothing(call, error)
    await _renew(vault, call, names, may_have_run)
    if may_have_run:
        raise CallError(
            "unauthenticated",
            f"The user's credential {names[0]} was refused during the call. The bridge now has a new token.",
            may_have_run=True,
            suggestion=CHECK_FIRST,
        )
    try:
        return await _attempt(call, inner)
    except CallError as error:
        if not (names := _refused_names(call, error)):
            raise
        raise _required(vault, call, names[0], not _changed_nothing(call, error)) from None


async def _attempt(call: Call, inner: Handler) -> Outcome:
    credentials = call.credentials
    assert credentials
    if call.target.streaming:
        call = with_filtered_events(call, partial(without_credentials, values=credentials.used))
    given_out(credentials.used)
    try:
        return await inner(call)
    except CallError as error:
        given_out(credentials.used)  # Its traceback may be on the way to the log.
        _hide(credentials, error)
        raise


def _hide(credentials: Credentials, error: CallError) -> None:
    hide_secrets(error, partial(without_credentials, values=credentials.used))


def _refused_names(call: Call, error: CallError) -> list[str]:
    """A plugin can have only its own credentials refreshed."""
    return [name for name in error.refused.names if name in call.target.credentials] if error.refused else []


def _changed_nothing(call: Call, error: CallError) -> bool:
    """Chunks that the client has had cannot be taken back."""
    if call.state.streamed:
        return False
    return call.target.repeatable or bool(error.refused and error.refused.changed_nothing)


async def _renew(vault: Vault, call: Call, names: list[str], may_have_run: bool) -> None:
    """Raises CallError unless one of them has a new token."""
    credentials, user = call.credentials, (call.caller.tenant, call.caller.user)
    assert credentials
    try:
        tokens = {name: await vault.token(user, name, rejected=credentials.values[name]) for name in names}
    except CallError as error:
        error.may_have_run = may_have_run
        error.retryable &= not may_have_run
        raise
    if not any(tokens.values()):
        raise _required(vault, call, names[0], may_have_run)
    for name, token in tokens.items():
        if token:
            credentials.replace(name, token.value)


def _required(vault: Vault, call: Call, name: str, may_have_run: bool) -> CallError:
    call.state.sent = may_have_run  # A call that did nothing costs nothing.
    return CredentialRequired(vault, name, was_refused=True, may_have_run=may_have_run)


def _renewal_wait(expires_at: float) -> float:
    life = expires_at - time.time()
    return max(life / 2, MIN_RENEWAL_WAIT) if life > 0 else EXPIRED_RENEWAL_WAIT


class _Renewal:
    """Replaces one token of a running call before it expires. Most calls end first, and need only a timer."""

    _next: asyncio.Handle | asyncio.Task[None]

    def __init__(self, vault: Vault, call: Call, name: str, expires_at: float) -> None:
        self._vault = vault
        self._call = call
        self._name = name
        self._wait(expires_at)

    def cancel(self) -> None:
        self._next.cancel()

    def _wait(self, expires_at: float) -> None:
        def renew() -> None:
            self._next = spawn(self._renew(expires_at), f"renewing the credential {self._name}")

        self._next = asyncio.get_running_loop().call_later(_renewal_wait(expires_at), renew)

    async def _renew(self, expires_at: float) -> None:
        caller, credentials = self._call.caller, self._call.credentials
        assert credentials
        with suppress(CallError):  # The provider may be back in time, or the user may connect again.
            if token := await self._vault.token((caller.tenant, caller.user), self._name):
                given_out([token.value])
                credentials.replace(self._name, token.value)
                expires_at = token.expires_at
        if _renewal_wait(expires_at) < self._call.time_remaining:
            self._wait(expires_at)
