"""Tells clients of changes: on `subscriptions/listen` streams, and on the older era's sessions."""

import asyncio
from collections.abc import Callable, Iterable

import mcp_types as types
from mcp.server import subscriptions as sdk
from mcp.server.connection import Connection
from mcp.shared.exceptions import MCPError
from mcp.shared.subscriptions import event_to_notification
from msgspec.structs import replace

from plugbridge.access.authentication import Identity
from plugbridge.core import uris
from plugbridge.core.call import Caller
from plugbridge.core.notices import ListChanged, Notice, Notices
from plugbridge.core.tasks import spawn
from plugbridge.mcp_edge.protocol.requests import McpRequest, read_caller, read_headers, session_of
from plugbridge.mcp_edge.protocol.results import Json

# As many as the SDK allows sessions.
MAX_STREAMS = 10_000
# The text of all the URIs that one stream or session watches: some thousands of them.
MAX_WATCHED_CHARACTERS = 256 * 1024

_LIST_EVENTS: dict[str, sdk.ServerEvent] = {
    "tools": sdk.ToolsListChanged(),
    "prompts": sdk.PromptsListChanged(),
    "resources": sdk.ResourcesListChanged(),
}


class Subscriptions:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._streams: set[sdk.ListenHandler] = set()
        self._sessions: dict[str, _Interest] = {}
        """By session id, which is empty on stdio."""

    @property
    def sessions(self) -> int:
        return len(self._sessions)

    async def listen(
        self, request: McpRequest, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        """A handler for each stream, since the SDK's cannot tell callers apart."""
        if len(self._streams) >= MAX_STREAMS:
            raise MCPError(types.INTERNAL_ERROR, f"The bridge already has {MAX_STREAMS:,} listening clients.")
        interest = _Interest(self._notices, read_caller(request))
        interest.watch(params.notifications.resource_subscriptions or ())
        self._streams.add(stream := sdk.ListenHandler(interest))
        try:
            return await stream(request, params)
        finally:
            self._streams.discard(stream)

    async def join(self, request: McpRequest, params: types.NotificationParams) -> None:
        self._interest_of(request)

    async def subscribe(self, request: McpRequest, params: types.SubscribeRequestParams) -> Json:
        self._interest_of(request).watch([params.uri])
        return {}

    async def unsubscribe(self, request: McpRequest, params: types.UnsubscribeRequestParams) -> Json:
        self._interest_of(request).unwatch(params.uri)
        return {}

    def renew(self, session_id: str, identity: Identity) -> None:
        """A session hears what the token that opened its stream allows, not what an earlier token did."""
        interest = self._sessions.get(session_id)
        if interest and (interest.caller.tenant, interest.caller.user) == (identity.tenant, identity.user):
            interest.caller = replace(interest.caller, scopes=identity.scopes)

    def close(self) -> None:
        for stream in self._streams:
            stream.close()

    def _interest_of(self, request: McpRequest) -> "_Interest":
        connection = session_of(request)
        interest: _Interest | None = connection.state.get("interest")
        if interest is None:
            interest = connection.state["interest"] = _Interest(self._notices, read_caller(request))
            sender = _Sender(connection)
            session_id = read_headers(request).get("mcp-session-id", "")
            self._sessions[session_id] = interest
            connection.exit_stack.callback(self._leave, session_id, sender, interest.subscribe(sender.put))
        interest.caller = read_caller(request)  # Its token may have been renewed, with other scopes.
        return interest

    def _leave(self, session_id: str, sender: "_Sender", unsubscribe: Callable[[], None]) -> None:
        self._sessions.pop(session_id, None)
        unsubscribe()
        sender.close()


class _Interest:
    """The notices that concern one caller, in the shape of the SDK's bus."""

    def __init__(self, notices: Notices, caller: Caller) -> None:
        self._notices = notices
        self.caller = caller
        self._watched: dict[str, str] = {}
        """Each URI as the client spelled it, under its normal form."""
        self._size = 0

    def watch(self, spellings: Iterable[str]) -> None:
        for spelling in spellings:
            self.unwatch(spelling)
            if self._size + len(spelling) > MAX_WATCHED_CHARACTERS:
                raise MCPError(types.INVALID_PARAMS, "Too many resource subscriptions: end some first.")
            self._watched[uris.normalise(spelling)] = spelling
            self._size += len(spelling)

    def unwatch(self, spelling: str) -> None:
        self._size -= len(self._watched.pop(uris.normalise(spelling), ""))

    def subscribe(self, listener: Callable[[sdk.ServerEvent], None]) -> Callable[[], None]:
        def hear(notice: Notice) -> None:
            if isinstance(notice, ListChanged):
                if any(map(self.caller.has, notice.audiences)):
                    listener(_LIST_EVENTS[notice.kind])
            elif (
                notice.tenant == self.caller.tenant
                and notice.uri in self._watched
                and self.caller.has(notice.scopes)
            ):
                listener(sdk.ResourceUpdated(self._watched[notice.uri]))

        return self._notices.subscribe(hear)

    async def publish(self, event: sdk.ServerEvent) -> None:
        raise NotImplementedError("only the bridge publishes")


class _Sender:
    """Sends from a task of its own, and holds each event once, in case the client does not read."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._unsent: dict[sdk.ServerEvent, None] = {}
        self._sending: asyncio.Task[None] | None = None

    def put(self, event: sdk.ServerEvent) -> None:
        self._unsent[event] = None
        self._sending = self._sending or spawn(self._send(), "sending notifications")

    def close(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _send(self) -> None:
        try:
            while self._unsent:
                del self._unsent[event := next(iter(self._unsent))]
                params = {"uri": event.uri} if isinstance(event, sdk.ResourceUpdated) else None
                await self._connection.notify(event_to_notification(event, {}).method, params)
        finally:
            self._sending = None
