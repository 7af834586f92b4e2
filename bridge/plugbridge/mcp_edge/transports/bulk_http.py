"""Applies `bulk.py` to the bodies of HTTP requests and responses."""

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plugbridge.mcp_edge.protocol import bulk


class BulkMiddleware:
    def __init__(self, app: ASGIApp, input_schema: bulk.InputSchema, max_body: int) -> None:
        self._app = app
        self._input_schema = input_schema
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The SDK refuses a body that is declared too large without reading it.
        declared = dict(scope["headers"]).get(b"content-length", b"0")
        if int(declared) > self._max_body:
            await self._app(scope, receive, send)
            return
        start: Message | None = None

        try:
            unread = [await self._read_packed(receive)]
        except bulk.TooManyValues as error:
            await PlainTextResponse(str(error), 413)(scope, receive, send)
            return

        async def receive_packed() -> Message:
            return unread.pop() if unread else await receive()

        async def send_unpacked(message: Message) -> None:
            nonlocal start
            if b"content-length" in dict(message.get("headers", ())):
                start = message  # Its length may yet change.
                return
            if "body" in message:
                message["body"] = bulk.unpack_values(message["body"])
            if start:
                length = b"%d" % len(message.get("body", b""))
                headers = [
                    (name, length if name == b"content-length" else old) for name, old in start["headers"]
                ]
                await send({**start, "headers": headers})
                start = None
            await send(message)

        await self._app(scope, receive_packed, send_unpacked)

    async def _read_packed(self, receive: Receive) -> Message:
        """The whole body at once. The SDK refuses one that has passed its limit."""
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self._max_body:
                return {**message, "body": bytes(body)}
            if not message.get("more_body"):
                return {**message, "body": bulk.pack_arguments(bytes(body), self._input_schema)}
        return message
