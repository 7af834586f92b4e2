"""Every user's credentials, as calls, instances, the pages under /connect and the command line use them."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Literal, NamedTuple

from plugbridge.config import Config
from plugbridge.config.credentials import Credential, ServerCredential
from plugbridge.core.concurrency import counting, keep_running, wait_up_to
from plugbridge.core.errors import CallError, UnknownName
from plugbridge.core.fair_table import FairTable
from plugbridge.core.shares import User
from plugbridge.core.turns import in_turns
from plugbridge.credentials.manifests import UsersManifests
from plugbridge.credentials.sealing import Sealer
from plugbridge.credentials.sources import Source, Status, Token
from plugbridge.credentials.store import SealedStore, Slot, slot_of
from plugbridge.state.peers import CredentialChanged, Peers
from plugbridge.state.records import Records
from plugbridge.telemetry.log import log

CONNECT_PATH = "/connect"
KEY_FILE = "seal.key"
# A token is used this long without a look at the store. News of a change can be lost, and
# `plugbridge connect` sends none to a bridge on SQLite.
CACHE_SECONDS = 2.0
MAX_CACHED = 10_000
# How often a call that waits for its user to connect looks at the store, for the same reasons.
POLL_SECONDS = 0.5
# How many of one user's calls may do that. A model makes a few calls at once, and the rest get the link.
MAX_WAITING_PER_USER = 16
# At shutdown, how long a provider has to answer a refresh. The old refresh token may already be used up.
LAST_REFRESH_WAIT = 5.0
# The wait before trying again to move credentials to a new key, while the store is down.
RESEAL_RETRY_SECONDS = 5.0

came_by = ContextVar("came_by", default="")
"""The Host of the request that is being answered."""


class _Cached(NamedTuple):
    token: Token
    until: float


class Vault:
    """Its methods raise CallError: for an unknown name, or if the store or a provider cannot be used."""

    def __init__(self, config: Config, records: Records, peers: Peers) -> None:
        self.listeners: list[Callable[[User, str], None]] = []
        """Each is told when a user connects or removes a credential, on any bridge."""
        self.listening_at = ""
        """The bridge's own URL, if it serves HTTP."""
        self._config = config
        self._sealer = Sealer(None if config.state.url else config.state_dir / KEY_FILE)
        self._store = SealedStore(records, "credential", self._sealer)
        self._sign_ins = SealedStore(records, "sign_in", self._sealer)
        self.visits = SealedStore(records, "browser", self._sealer)
        """Who is signed in to the pages under /connect."""
        self.manifests = UsersManifests(records)
        self._peers = peers
        self._sources: dict[str, tuple[Credential, Source]] = {}
        self._cache = FairTable[str, _Cached](MAX_CACHED)
        self._changes = 0
        self._fetches: set[asyncio.Task[Token | None]] = set()
        self._waiting = Counter[User]()
        self._is_stopping = asyncio.Event()
        self._resealing: asyncio.Task[None] | None = None
        self._sealed_with: tuple[str, ...] | None = None
        peers.on(CredentialChanged, self._on_change)
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self._sealer.keys = config.state.seal_keys
        defined = config.all_credentials
        self._sources = {name: each for name, each in self._sources.items() if each[0] == defined.get(name)}
        self._cache = FairTable(MAX_CACHED)
        self._changes += 1

    def follow_keys(self) -> None:
        """Begins to move the stored credentials to the first of `seal_keys`, so that the others can go."""
        keys = self._config.state.seal_keys
        if keys != self._sealed_with and self._config.all_credentials:
            self._stop_resealing()
            self._sealed_with = keys
            self._resealing = keep_running(self._reseal, "encrypting credentials with the first key")

    def end_waits(self) -> None:
        """At shutdown, for the calls that are in `until_connected`."""
        self._is_stopping.set()

    async def close(self) -> None:
        """Call it while the store is still open."""
        self._stop_resealing()
        if self._fetches:
            log.info("waiting for %d credentials that are being refreshed", len(self._fetches))
            await asyncio.wait(self._fetches, timeout=LAST_REFRESH_WAIT)

    def url(self, name: str = "") -> str:
        """The page at which anyone connects their own credential. It is empty without HTTP."""
        if not self.listening_at:
            return ""
        # Behind a wildcard, a tunnel or a mapped port, only the client knows an address that reaches it.
        own = f"http://{host}" if (host := came_by.get()) else self.listening_at
        return f"{self._config.http.public_base or own}{CONNECT_PATH}/{name}".rstrip("/")

    def cached(self, user: User, name: str) -> Token | None:
        cached = self._cache.get(user, name)
        return cached.token if cached and time.time() < cached.until else None

    async def token(self, user: User, name: str, rejected: str | None = None) -> Token | None:
        """One that is not `rejected`, nor about to expire. None if the user must connect."""
        if (token := self.cached(user, name)) and token.value != rejected:
            return token
        changes = self._changes
        self._cache.discard(user, name)
        token = await self._fetch(user, name, rejected)
        if token and changes == self._changes:
            now = time.time()
            self._cache.put(
                user, name, _Cached(token, now + min(CACHE_SECONDS, (token.expires_at - now) / 4))
            )
        return token

    async def values(self, user: User, names: Iterable[str]) -> dict[str, str]:
        """Those of them that the user has."""
        return {name: token.value for name in names if (token := await self.token(user, name))}

    async def has_all(self, user: User, names: Iterable[str]) -> bool:
        """Whether they are stored, even if expired. It decrypts nothing, and asks no provider."""
        return all([await self.version(user, name) for name in names])

    def definition(self, name: str) -> Credential | None:
        return self._config.all_credentials.get(name)

    def kind(self, name: str) -> Literal["key", "oauth"]:
        """How it is usually connected. A user may always paste a key."""
        return "oauth" if self._source(name).has_provider else "key"

    async def status(self, user: User, name: str) -> Status:
        return await self._source(name).status(user)

    async def paste(self, user: User, name: str, key: str) -> None:
        await self._source(name).paste(user, key)
        self._announce(user, name, "connected")

    async def begin(self, user: User, name: str, browser: str, page_url: str) -> str:
        """See `Source.begin`."""
        return await self._source(name).begin(user, browser, page_url)

    async def finish(self, user: User, name: str, browser: str, callback_url: str) -> None:
        await self._source(name).finish(user, browser, callback_url)
        self._announce(user, name, "connected")

    async def remove(self, user: User, name: str) -> bool:
        """Whether the user had it. It need not be defined any more."""
        if not await self.version(user, name):
            await self._remove_manifests(user, name)  # They outlast a grant that its provider has ended.
            return False
        if self.definition(name):
            with suppress(CallError):  # A provider that is down must not keep it here.
                await self._source(name).revoke(user)
        await self._store.remove(slot_of(user, name, ""))
        await self._remove_manifests(user, name)
        self._announce(user, name, "removed")
        return True

    async def remove_all(self, user: User) -> list[str]:
        """Returns their names. It first ends the user's sign-ins to the pages, which could connect more."""
        for visit in await self.visits.records():
            if (visit.tenant, visit.user) == user:
                await self.visits.remove(Slot(visit.id, "", user, ""))
        names = sorted(each.name for each in await self._store.records() if (each.tenant, each.user) == user)
        return [name for name in names if await self.remove(user, name)]

    async def users_by_name(self) -> dict[str, list[User]]:
        """Who has stored each credential. It decrypts nothing."""
        users: dict[str, list[User]] = {}
        async for each in in_turns(await self._store.records()):
            users.setdefault(each.name, []).append((each.tenant, each.user))
        return users

    async def version(self, user: User, name: str) -> str:
        """It changes whenever the credential does, and is empty if the user has none."""
        return await self._store.version(slot_of(user, name, ""))

    async def until_connected(self, user: User, name: str, version: str) -> bool:
        """Waits until the user has another credential than at `version`. False if too many calls do so."""
        if self._waiting[user] >= MAX_WAITING_PER_USER:
            return False
        with counting(self._waiting, user):
            while not await self._has_connected(user, name, version):
                if await wait_up_to(self._is_stopping, POLL_SECONDS):
                    raise CallError("unavailable", "The bridge is shutting down.", retryable=True)
        self._cache.discard(user, name)
        return True

    async def _has_connected(self, user: User, name: str, version: str) -> bool:
        with suppress(CallError):  # The store may be back in time.
            return await self.version(user, name) != version and await self.status(user, name) == "connected"
        return False

    async def _fetch(self, user: User, name: str, rejected: str | None) -> Token | None:
        """A refresh puts off a cancel until its tokens are stored. The caller does not wait for that."""

        def forget(fetch: asyncio.Task[Token | None]) -> None:
            self._fetches.discard(fetch)
            if not fetch.cancelled():
                fetch.exception()  # Nobody may be left to read it.

        fetch = asyncio.create_task(self._source(name).token(user, rejected))
        self._fetches.add(fetch)
        fetch.add_done_callback(forget)
        try:
            return await asyncio.shield(fetch)
        finally:
            fetch.cancel()

    def _source(self, name: str) -> Source:
        if name not in self._sources:
            if (credential := self.definition(name)) is None:
                raise UnknownName("credential", name)
            self._sources[name] = credential, self._new_source(name, credential)
        return self._sources[name][1]

    def _new_source(self, name: str, credential: Credential) -> Source:
        if credential.oauth is None:
            return Source(name, self._store)
        # It takes 40 ms to import, and most bridges have no use for it.
        from plugbridge.credentials.oauth import ProviderOAuth, ServerOAuth

        if isinstance(credential, ServerCredential):
            return ServerOAuth(name, credential, self._store, self._sign_ins)
        return ProviderOAuth(name, credential.oauth, self._store, self._sign_ins)

    async def _remove_manifests(self, user: User, name: str) -> None:
        for plugin in self._config.plugins_granted(name):
            await self.manifests.remove(user, plugin)

    def _announce(self, user: User, name: str, what: str) -> None:
        log.info("the credential %s of tenant %s's user %s is %s", name, *user, what)
        self._peers.tell_all(CredentialChanged(*user, name))

    def _on_change(self, change: CredentialChanged) -> None:
        user = change.tenant, change.user
        self._changes += 1
        self._cache.discard(user, change.name)
        for listener in self.listeners:
            listener(user, change.name)

    def _stop_resealing(self) -> None:
        if self._resealing:
            self._resealing.cancel()

    async def _reseal(self) -> None:
        while True:
            try:
                moved, unreadable = await self._store.reseal()
                break
            except CallError:
                await asyncio.sleep(RESEAL_RETRY_SECONDS)
        if moved or len(self._sealer.keys) > 1:
            log.info("every credential is encrypted with the first of seal_keys; %d were not before", moved)
        if unreadable:
            log.error(
                "no key opens %d stored credentials; put their key back in [state] seal_keys, "
                "or their users must connect again",
                unreadable,
            )
