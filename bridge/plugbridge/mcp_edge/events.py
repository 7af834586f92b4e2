"""What a client hears while its request runs: progress, chunks, logs and a heartbeat."""

from typing import Any, Self

import mcp_types as types
from mcp.server.connection import allowed_log_levels

from plugbridge.calls import Event, Log
from plugbridge.mcp_edge.progress import ProgressRelay
from plugbridge.mcp_edge.requests import Request, is_stateless, session_of
from plugbridge_kit._logfmt import LOG_LEVELS

# For a session that has set none.
DEFAULT_LEVEL = "info"


async def set_log_level(request: Request, params: types.SetLevelRequestParams) -> dict[str, Any]:
    session_of(request).state["log_level"] = params.level
    return {}


class Events:
    def __init__(self, request: Request, heartbeat: float) -> None:
        self._request = request
        self._token = (request.meta or {}).get("progress_token")
        self._relay = None if self._token is None else ProgressRelay(self._send_progress, heartbeat)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._relay:
            try:
                if error is None or isinstance(
                    error, Exception
                ):  # A client that has cancelled wants no more.
                    await self._relay.flush()
            finally:
                self._relay.close()

    async def emit(self, event: Event) -> None:
        if isinstance(event, Log):
            if self._wants(event.level):
                params: Any = {"level": event.level, "logger": event.plugin, "data": event.message}
                await self._send(types.LoggingMessageNotification(params=params))
        elif self._relay:
            await self._relay.emit(event)

    def _wants(self, level: str) -> bool:
        request = self._request
        if is_stateless(request):
            return level in allowed_log_levels(request.protocol_version, request.meta)
        return LOG_LEVELS.index(level) >= LOG_LEVELS.index(
            session_of(request).state.get("log_level", DEFAULT_LEVEL)
        )

    async def _send_progress(self, fields: dict[str, Any]) -> None:
        # The SDK's report_progress cannot carry _meta.
        params: Any = {"progressToken": self._token, **fields}
        await self._send(types.ProgressNotification(params=params))

    async def _send(self, notification: types.ServerNotification) -> None:
        await self._request.session.send_notification(notification, self._request.request_id)
