"""Posts each new request for approval to a chat tool, in the background, so that no call waits for that."""

import asyncio
import importlib
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from plugbridge.approvals import Approval
from plugbridge.approvals.announcement import announcement
from plugbridge.config import Config
from plugbridge.core.concurrency import spawn
from plugbridge.tasks.storage import owner_of
from plugbridge.telemetry.log import log

# One user has this many announced in a window, so nobody floods the channel or fills the queue.
POSTS_PER_USER = 10
WINDOW_MINUTES = 10
# A few megabytes, and a quarter of an hour of posting.
MAX_QUEUED = 1000
# Slack and Google Chat take about one message a second.
PAUSE_SECONDS = 1.0
POST_SECONDS = 10.0
# The pauses before each further try.
RETRY_SECONDS = (2.0, 10.0)
# These say that nothing was posted. After any other failure, another try might announce it twice.
RETRY_STATUSES = (429, 503)
# How long what is queued may delay the exit.
FLUSH_SECONDS = 2.0


class _Post(NamedTuple):
    id: str
    body: dict[str, Any]


class _Failure(NamedTuple):
    reason: str
    """It never quotes the URL, which is a secret, nor the answer, which may repeat it."""
    retryable: bool = False


@dataclass
class _Window:
    ends: float
    requests: int = 0


class Webhook:
    def __init__(self, config: Callable[[], Config]) -> None:
        self.own_console = ""
        """The URL of this bridge's console, if it has one."""
        self._config = config
        # By user, in the order in which they end.
        self._windows = OrderedDict[str, _Window]()
        self._queue = deque[_Post]()
        self._sending: asyncio.Task[None] | None = None
        self._next_post = 0.0

    def announce(self, approval: Approval) -> None:
        """Never waits, and does nothing without `approvals.webhook`."""
        settings = self._config().approvals
        if not settings.webhook:
            return
        requests = self._count(owner_of(approval.origin))
        if requests > POSTS_PER_USER:
            _log_failure(approval.id, f"its user has had {POSTS_PER_USER} in {WINDOW_MINUTES} minutes")
            return
        if len(self._queue) >= MAX_QUEUED:
            _log_failure(approval.id, "too many announcements are queued")
            return
        note = ""
        if requests == POSTS_PER_USER:
            note = f"This user's further requests are not announced for up to {WINDOW_MINUTES} minutes."
        console = settings.console_url or self.own_console
        self._queue.append(_Post(approval.id, announcement(approval, settings, console, note)))
        if self._sending is None or self._sending.done():
            self._sending = spawn(self._send_queue(), "announcing approvals")

    async def close(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending], timeout=FLUSH_SECONDS)
            self._sending.cancel()
        for post in self._queue:
            _log_failure(post.id, "the bridge is stopping")

    def _count(self, owner: str) -> int:
        """Counts a request, and returns how many its user has made in their window."""
        now = time.monotonic()
        while self._windows and next(iter(self._windows.values())).ends <= now:
            self._windows.popitem(last=False)
        window = self._windows.setdefault(owner, _Window(now + 60 * WINDOW_MINUTES))
        window.requests += 1
        return window.requests

    async def _send_queue(self) -> None:
        while self._queue:
            post = self._queue[0]
            await asyncio.sleep(self._next_post - time.monotonic())
            failure = await self._try(post)
            for seconds in RETRY_SECONDS:
                if failure and failure.retryable:
                    await asyncio.sleep(seconds)
                    failure = await self._try(post)
            if failure:
                _log_failure(post.id, failure.reason)
            self._queue.popleft()
            self._next_post = time.monotonic() + PAUSE_SECONDS

    async def _try(self, post: _Post) -> _Failure | None:
        """The URL is read each time, so that nothing more goes to one that a reload has removed."""
        url = self._config().approvals.webhook
        if not url:
            return _Failure("the webhook was removed")
        # Importing it and loading the certificates would each hold up every call.
        httpx2 = await asyncio.to_thread(importlib.import_module, "httpx2")
        try:
            # Without TLS, a proxy would read the secret URL, and take loopback to be its own machine.
            may_use_proxy = url.startswith("https://")
            client = await asyncio.to_thread(httpx2.AsyncClient, timeout=None, trust_env=may_use_proxy)
            async with (
                client,
                asyncio.timeout(POST_SECONDS),
                client.stream("POST", url, json=post.body) as response,
            ):
                status = response.status_code
        except TimeoutError:
            return _Failure(f"the webhook did not answer in {POST_SECONDS:g} s")
        except httpx2.ConnectError:
            return _Failure(
                "the bridge cannot connect to the webhook, or does not trust its certificate", True
            )
        except Exception as error:
            return _Failure(f"the request failed with {type(error).__name__}")
        if response.is_success:
            return None
        return _Failure(f"the webhook answered with status {status}", status in RETRY_STATUSES)


def _log_failure(id: str, reason: str) -> None:
    log.warning("approval %s is not announced: %s", id, reason)
