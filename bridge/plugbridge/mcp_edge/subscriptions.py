"""Tells clients of changes: on `subscriptions/listen` streams, and on the older era's sessions."""

import asyncio
from collections.abc import Callable

import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.subscriptions import ListenHandler, ResourcesListChanged, ServerEvent, ToolsListChanged

from plugbridge.mcp_edge.requests import Request, session_of
from plugbridge.notices import Notice, Notices

# As many as the SDK allows sessions.
MAX_STREAMS = 10_000

_EVENTS: dict[str, ServerEvent] = {"tools": ToolsListChanged(), "resources": ResourcesListChanged()}


class Subscriptions:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self.listen = ListenHandler(_Bus(notices), max_subscriptions=MAX_STREAMS)
        self.sessions = 0

    async def join(self, request: Request, params: types.NotificationParams) -> None:
        """The SDK's bus serves only the newer era."""
        connection = session_of(request)
        if "notices" not in connection.state:
            connection.state["notices"] = session = _Session(connection)
            self.sessions += 1
            connection.exit_stack.callback(self._leave, session, self._notices.subscribe(session.put))

    def _leave(self, session: "_Session", unsubscribe: Callable[[], None]) -> None:
        self.sessions -= 1
        unsubscribe()
        session.close()


class _Bus:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices

    async def publish(self, event: ServerEvent) -> None:
        raise NotImplementedError("only the bridge publishes")

    def subscribe(self, listener: Callable[[ServerEvent], None]) -> Callable[[], None]:
        return self._notices.subscribe(lambda notice: listener(_EVENTS[notice.kind]))


class _Session:
    """Sends from a task of its own, and holds each notice once, in case the client does not read."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._unsent: dict[Notice, None] = {}
        self._sending: asyncio.Task[None] | None = None

    def put(self, notice: Notice) -> None:
        self._unsent[notice] = None
        self._sending = self._sending or asyncio.create_task(self._send())

    def close(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _send(self) -> None:
        try:
            while self._unsent:
                del self._unsent[notice := next(iter(self._unsent))]
                await self._connection.notify(f"notifications/{notice.kind}/list_changed", None)
        finally:
            self._sending = None
