"""The stdio transport. The SDK's own has no limit on a line, and does its I/O in threads."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import mcp_types as types
from mcp.server.connection import Connection
from mcp.shared import inbound
from mcp.shared.dispatcher import as_request_id
from mcp.shared.exceptions import MCPError
from mcp_types.version import LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS
from msgspec import Raw

from plugbridge.access.authentication import Identity
from plugbridge.bridge import Bridge
from plugbridge.config import Config
from plugbridge.core import pipes
from plugbridge.core.concurrency import InFlight, spawn
from plugbridge.core.errors import too_large
from plugbridge.core.shares import Hold
from plugbridge.mcp_edge.protocol import messages
from plugbridge.mcp_edge.protocol.batches import LAST_BATCHING_VERSION, gather_answers, read_batch
from plugbridge.mcp_edge.protocol.exchange import DUPLICATE_ID, Exchange
from plugbridge.mcp_edge.protocol.messages import Refused, claims_to_be_stateless, read_message
from plugbridge.mcp_edge.protocol.notices import relay_notices
from plugbridge.mcp_edge.protocol.results import Json, error_answer, notification
from plugbridge.mcp_edge.protocol.server import McpServer, message_limit
from plugbridge.mcp_edge.protocol.session import Answer, Session
from plugbridge.telemetry.log import log

# After stdin ends, quick requests are still answered, as `echo ... | plugbridge serve` expects.
# Slower ones are cancelled, since the client has gone.
LAST_ANSWERS_WAIT = 0.5
# At shutdown, how long the last answers have to reach the client.
LAST_OUTPUT_WAIT = 2.0


async def serve_stdio(
    bridge: Bridge, stdin: int, stdout: int, toolset: str | None, finish: asyncio.Event
) -> None:
    """Serves until stdin ends or `finish` is set, and then lets the last answers leave."""
    server, writer = McpServer(bridge), pipes.LineWriter(stdout)
    view = None if toolset is None else bridge.view([toolset], None)
    # Whoever is at the other end has the configuration, so scopes do not apply to them.
    identity = Identity(scopes=(), unrestricted=True, view=view)
    client = _Client(server, writer, identity)
    reading = asyncio.create_task(client.read(stdin, lambda: bridge.config, bridge.registry.started))
    finishing = asyncio.create_task(finish.wait())
    try:
        caller, session = identity.as_caller(), client.session
        with relay_notices(bridge.notices, caller, session.watched, client.notify, session.wants_log):
            await asyncio.wait([reading, finishing], return_when=asyncio.FIRST_COMPLETED)
        if reading.done():
            reading.result()
            client.hang_up()
        server.close()
        await client.requests.drained(LAST_OUTPUT_WAIT)
    finally:
        reading.cancel()
        finishing.cancel()
        client.hang_up()
        with suppress(TimeoutError):
            await asyncio.wait_for(writer.drain(), LAST_OUTPUT_WAIT)


class _Client:
    """The one client at the other end. Its first request decides its era, unless that is only a probe."""

    def __init__(self, server: McpServer, writer: pipes.LineWriter, identity: Identity) -> None:
        self.session = Session()
        self.requests = InFlight()
        self._calls = InFlight()
        """The requests that will end by themselves, which a subscription will not."""
        self._server = server
        self._writer = writer
        self._identity = identity
        self._is_stateless: bool | None = None
        self._connection = Connection.from_envelope(LATEST_HANDSHAKE_VERSION, None, None)
        self._connection.initialized = anyio.Event()  # An envelope needs no handshake, but this does.

    async def read(
        self, stdin: int, config: Callable[[], Config], started: Callable[[], Awaitable[None]]
    ) -> None:
        """`started` returns once the plugins have started."""
        async for line in pipes.read_lines(stdin, message_limit(config())):
            if isinstance(line, pipes.Overlong):
                limit = config().limits.request_size
                reason = too_large("The request", line.size, limit, "limits.request_size").message
                await self._refuse(error_answer(messages.find_id(line.ends), types.INVALID_REQUEST, reason))
            elif line and not line.isspace():
                await self._take(line, config().http.batch_size)
            del line  # Or it would be held until the next one comes.
        if self._calls.count:
            await started()
            # A file of requests has no client behind it that could have gone away.
            await self._calls.drained(LAST_ANSWERS_WAIT if pipes.is_stream(stdin) else None)

    async def notify(self, method: str, params: Json | None) -> None:
        """Only an older client, once it is ready, hears of changes without asking."""
        is_ready = self._connection.initialized.is_set() or self.session.watched.spellings
        if is_ready and not self._is_stateless:
            await self._send(notification(method, params))

    def hang_up(self) -> None:
        self.session.cancel_all()

    async def _take(self, line: bytes, batch_size: int) -> None:
        try:
            body = messages.parse(line)
            if isinstance(body, list):
                await self._take_batch(read_batch(body, self._version(), batch_size))
                return
            message = read_message(body)
        except Refused as refusal:
            await self._refuse(refusal.answer)
            return
        if not isinstance(message, types.JSONRPCRequest):
            await self._hear(message)
            return
        counts = [self.requests] if message.method == "subscriptions/listen" else [self.requests, self._calls]
        admitted = self._admit(message)
        if not isinstance(admitted, Exchange):
            await self._send(admitted)
            return
        serving = self._reply(self._answer(admitted), counts, message.method)
        if message.method == "initialize":
            await asyncio.wait([serving])  # A client may send its next request without waiting.

    async def _take_batch(self, batch: list[types.JSONRPCMessage]) -> None:
        """Its answers leave together, on one line."""
        admitted = []
        for message in batch:
            if isinstance(message, types.JSONRPCRequest):
                admitted.append(self._admit(message))
            else:
                await self._hear(message)
        answers = gather_answers(map(self._answer, admitted), self._unread())
        self._reply(answers, [self.requests, self._calls], "a batch")

    def _version(self) -> str:
        """Before a handshake, it is the one that HTTP assumes too."""
        if self._is_stateless:
            return MODERN_PROTOCOL_VERSIONS[0]
        known = self._connection
        return known.protocol_version if known.initialize_accepted else LAST_BATCHING_VERSION

    async def _hear(self, message: types.JSONRPCNotification | Answer) -> None:
        if not isinstance(message, types.JSONRPCNotification):
            self.session.resolve(message)
        elif message.method == "notifications/initialized":
            self._connection.initialized.set()
        elif message.method == "notifications/roots/list_changed":
            await self.session.roots_changed()
        elif message.method == "notifications/cancelled":
            self.session.cancel(as_request_id((message.params or {}).get("requestId")))

    def _admit(self, request: types.JSONRPCRequest) -> Exchange | Json:
        """Its exchange, which the next line may cancel already, or else its refusal."""
        try:
            if request.id in self.session.running:
                raise MCPError(types.INVALID_REQUEST, DUPLICATE_ID)
            exchange = self._exchange_for(request)
        except MCPError as error:
            return error_answer(request.id, error.code, error.message, error.data)
        # A client may ask which versions there are, and then choose either era.
        if request.method != "server/discover":
            self._is_stateless = exchange.is_stateless
        self.session.running[request.id] = exchange
        return exchange

    async def _answer(self, admitted: Exchange | Json) -> Json | None:
        """None if the client has cancelled it."""
        if not isinstance(admitted, Exchange):
            return admitted
        answer = await admitted.answer(self._server.handle)
        del self.session.running[admitted.request_id]
        if admitted.is_withdrawn:
            return None
        if admitted.cancelled:
            return error_answer(admitted.request_id, types.CONNECTION_CLOSED, "Connection closed")
        return answer

    def _reply(
        self, answering: Awaitable[Json | list[Raw] | None], counts: list[InFlight], what: str
    ) -> asyncio.Task[None]:
        """Sends the answer when it comes, if there is one. Until then the request is in `counts`."""

        async def reply() -> None:
            try:
                if answer := await answering:
                    sending = self._send(answer)
                    del answer  # Or it would be held twice for as long as it is unread.
                    await sending
            finally:
                for count in counts:
                    count.down()

        for count in counts:
            count.up()
        return spawn(reply(), f"serving {what}")

    def _exchange_for(self, request: types.JSONRPCRequest) -> Exchange:
        """Raises MCPError for a request of the other era."""
        is_stateless = claims_to_be_stateless(request.method, request.params)
        if is_stateless and self._is_stateless is False:
            raise MCPError(
                types.INVALID_REQUEST, "This connection began in an earlier version of the protocol."
            )
        if not (is_stateless or self._is_stateless):
            known = self._connection
            declared = known.client_capabilities
            return Exchange(
                request,
                known.protocol_version,
                declared and declared.model_dump(by_alias=True, mode="json", exclude_none=True),
                self._identity,
                self._send,
                connection=known,
                session=self.session,
                can_ask=True,
            )
        if request.method == "initialize":
            versions = {
                "supported": MODERN_PROTOCOL_VERSIONS,
                "requested": (request.params or {}).get("protocolVersion"),
            }
            raise MCPError(
                types.UNSUPPORTED_PROTOCOL_VERSION,
                "This connection began stateless, with no initialize.",
                versions,
            )
        route = inbound.classify_inbound_request({"method": request.method, "params": request.params})
        if isinstance(route, inbound.InboundLadderRejection):
            raise MCPError(route.code, route.message, route.data)
        return Exchange(
            request,
            route.protocol_version,
            route.client_capabilities,
            self._identity,
            self._send,
            session=self.session,
        )

    def _unread(self) -> Hold:
        return Hold(self._server.unread, (self._identity.tenant, self._identity.user))

    async def _refuse(self, answer: Json) -> None:
        log.warning("refused a line on stdin: %s", answer["error"]["message"])
        await self._send(answer)

    async def _send(self, message: Json | list[Raw]) -> None:
        line = messages.encode(message, after=b"\n")
        del message
        if self._writer.is_full:
            with self._unread() as waiting:
                waiting.set(len(line))
                await self._writer.write(line)
        else:
            await self._writer.write(line)
