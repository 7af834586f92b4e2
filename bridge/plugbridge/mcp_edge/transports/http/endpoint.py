"""The route /mcp: the rules of Streamable HTTP, in the era with sessions and in the stateless one."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import mcp_types as types
from mcp.shared import inbound
from mcp.shared.dispatcher import as_request_id
from mcp_types import methods
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION
from msgspec import Raw
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from plugbridge.config import Config
from plugbridge.config.settings import CANCEL_TASK
from plugbridge.core import jsontext
from plugbridge.core.errors import CallError
from plugbridge.core.shares import Hold, Shares
from plugbridge.mcp_edge.protocol import messages, tasks
from plugbridge.mcp_edge.protocol.batches import gather_answers, read_batch
from plugbridge.mcp_edge.protocol.exchange import DUPLICATE_ID, Exchange
from plugbridge.mcp_edge.protocol.lists import LISTS
from plugbridge.mcp_edge.protocol.messages import Refused, claims_to_be_stateless, read_message
from plugbridge.mcp_edge.protocol.notices import relay_notices
from plugbridge.mcp_edge.protocol.results import Json, error_answer, error_object, error_result, notification
from plugbridge.mcp_edge.protocol.server import McpServer, message_limit
from plugbridge.mcp_edge.transports.http.round_trip import RoundTrip
from plugbridge.mcp_edge.transports.http.sessions import SESSION_HEADER, HttpSession, Sessions
from plugbridge.plugins.notices import Notices
from plugbridge.web.gate import REAUTHENTICATE

if TYPE_CHECKING:
    from plugbridge.mcp_edge.transports.http.relay import Relay

# What the specification says to assume of a request that names no version.
ASSUMED_VERSION = "2025-03-26"
# A session keeps these. Real clients declare a few hundred bytes.
MAX_CAPABILITIES_BYTES = 16 * 1024
# The official clients try twice to open a stream again, by default a second apart: too soon for a restart.
RESTART_WAIT = 5.0
_GENERAL_CODES = (types.PARSE_ERROR, types.INVALID_REQUEST, types.INVALID_PARAMS)


class Endpoint:
    def __init__(
        self,
        server: McpServer,
        sessions: Sessions,
        notices: Notices,
        config: Callable[[], Config],
        relay: "Relay | None",
    ) -> None:
        """There is a `relay` if other bridges share the store."""
        self._relay = relay
        self._server = server
        self._sessions = sessions
        self._notices = notices
        self._config = config
        # A user's half is always enough for one request.
        self._bodies = Shares(lambda: max(config().http.in_flight_size, 2 * message_limit(config())))

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        config = self._config()
        trip = RoundTrip(scope, receive, send, self._server.unread, prefer_json=config.http.json_response)
        method, version = scope["method"], trip.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER)
        # An unknown version is for the newer era to refuse, since only it can say which ones are served.
        is_stateless = version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS
        try:
            if method == "POST":
                trip.body = await trip.read_body(message_limit(config), self._bodies)
                body = messages.parse(trip.body)
                self._take_place(body, trip)
                if self._relay is None:
                    await self._post_here(body, trip, is_stateless)
                else:
                    await self._post_anywhere(self._relay, body, trip, is_stateless)
            elif method == "GET" and not is_stateless:
                self._take_place(None, trip)
                await self._get(trip)
            elif method == "DELETE" and not is_stateless:
                session = await self._required_session(trip)
                await self._sessions.end(session.id, session.owner)
                await trip.end(None)
            else:
                trip.response_headers.append((b"allow", b"POST" if is_stateless else b"GET, POST, DELETE"))
                raise Refused(405, f"{method} is not served at /mcp in this version of the protocol.")
        except Refused as refusal:
            if refusal.status in (429, 503):
                trip.response_headers.append((b"retry-after", b"1"))
            await trip.end(refusal.answer, refusal.status)
        finally:
            trip.close()

    def _take_place(self, body: Any, trip: RoundTrip) -> None:
        """Raises Refused past the user's share of the connections. With no [auth], there is only one user."""
        if self._config().auth is None or trip.connection.take_place():
            return
        trip.response_headers.append((b"connection", b"close"))
        if not _ends_work(body):
            id = as_request_id(body.get("id")) if isinstance(body, dict) else None
            raise Refused(429, "Too many requests and streams are open. Let some end, and try again.", id=id)

    async def _post_anywhere(self, relay: "Relay", body: Any, trip: RoundTrip, is_stateless: bool) -> None:
        session, most = trip.headers.get(SESSION_HEADER, ""), self._config().http.batch_size
        try:
            with self._sessions.arrivals.open(session, _request_ids(body, most) if session else ()):
                await relay.serve(body, trip, partial(self._post_here, body, trip, is_stateless))
        except CallError as error:
            await trip.end(_failure(body, trip, is_stateless, error))

    def _post_here(self, body: Any, trip: RoundTrip, is_stateless: bool) -> Awaitable[None]:
        trip.body = b""
        if is_stateless or _is_stateless_without_header(body, trip):
            return self._post_stateless(body, trip)
        return self._post(body, trip)

    async def _post_stateless(self, body: Any, trip: RoundTrip) -> None:
        """The request stands alone, and is cancelled if its connection closes."""
        request = read_message(body)
        if isinstance(request, types.JSONRPCNotification):
            # None has a meaning in this era, but clients still send them.
            version = trip.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, "")
            rejection = inbound.unsupported_protocol_version_rejection(version)
            if rejection:
                raise _refusal(rejection, None)
            await trip.end(None, 202)
            return
        if not isinstance(request, types.JSONRPCRequest):
            raise Refused(400, "The body must be one JSON-RPC request or notification.")
        route = _check_headers(self._server, trip, body, request)
        if request.method == "subscriptions/listen":
            trip.require_stream()
        exchange = _exchange(request, route.protocol_version, route.client_capabilities, trip)
        trip.connection.when_lost(exchange.cancel)
        trip.keep_alive()
        answer = await exchange.answer(self._server.handle)
        await trip.end(answer, _status(answer, request, route.protocol_version))

    async def _post(self, body: Any, trip: RoundTrip) -> None:
        if isinstance(body, list):
            await self._post_batch(body, trip)
            return
        message = read_message(body)
        if isinstance(message, types.JSONRPCRequest) and message.method == "initialize":
            await self._initialize(message, trip)
            return
        session = await self._session(trip)
        if not isinstance(message, types.JSONRPCRequest):
            await self._pass_on(message, session)
            await trip.end(None, 202)
        elif session and message.id in session.running:
            raise Refused(400, DUPLICATE_ID, id=message.id)
        elif answer := await self._answer(message, trip, session):
            await trip.end(answer)
        else:
            await trip.end_unanswered()

    async def _get(self, trip: RoundTrip) -> None:
        """The stream of notifications that belong to no request. A session has one: the newest."""
        trip.require_stream()
        session = await self._required_session(trip)
        trip.connection.body_read()

        async def send(method: str, params: Json | None) -> None:
            await trip.event(notification(method, params))

        with self._sessions.stream(session) as ended:
            trip.connection.when_lost(ended.set)
            # It hears what the token that opened it allows, not what an earlier token did.
            with relay_notices(
                self._notices, trip.identity.as_caller(), session.watched, send, session.wants_log
            ):
                await trip.start_stream()
                if session.has_stale_lists:
                    session.has_stale_lists = False
                    for kind in ("tools", "prompts", "resources"):
                        await send(f"notifications/{kind}/list_changed", None)
                await ended.wait()
        if self._sessions.is_awaiting_restart:
            await trip.delay_reconnection(RESTART_WAIT)
        await trip.end(None)

    async def _initialize(self, request: types.JSONRPCRequest, trip: RoundTrip) -> None:
        capabilities = jsontext.encode((request.params or {}).get("capabilities"))
        if len(capabilities) > MAX_CAPABILITIES_BYTES:
            raise Refused(413, f"The capabilities are over {MAX_CAPABILITIES_BYTES:,} bytes.", id=request.id)
        answer = await _exchange(request, LATEST_HANDSHAKE_VERSION, None, trip).answer(self._server.handle)
        if "result" in answer:
            session = await self._sessions.open(trip.user, answer["result"]["protocolVersion"], capabilities)
            trip.response_headers.append((SESSION_HEADER.encode(), session.id.encode()))
        trip.prefer_stream(start_soon=False)
        await trip.end(answer)

    async def _post_batch(self, body: list[Any], trip: RoundTrip) -> None:
        session = await self._session(trip)
        batch = read_batch(body, _version(trip, session), self._config().http.batch_size)
        requests = [each for each in batch if isinstance(each, types.JSONRPCRequest)]
        for message in batch:
            if not isinstance(message, types.JSONRPCRequest):
                await self._pass_on(message, session)
        if not requests:
            await trip.end(None, 202)
            return

        async def serve(request: types.JSONRPCRequest) -> Json | None:
            if session and request.id in session.running:
                answer: Json | None = error_answer(request.id, types.INVALID_REQUEST, DUPLICATE_ID)
            else:
                answer = await self._answer(request, trip, session)
            if answer and trip.can_stream:
                await trip.event(answer)
                return None
            return answer

        if answers := await gather_answers(map(serve, requests), Hold(self._server.unread, trip.user)):
            await trip.end(answers)
        else:
            await trip.end_unanswered()

    async def _answer(
        self, request: types.JSONRPCRequest, trip: RoundTrip, session: HttpSession | None
    ) -> Json | None:
        """None if the client has cancelled it."""
        capabilities = jsontext.decode(session.record.capabilities) if session else None
        exchange = _exchange(request, _version(trip, session), capabilities, trip, session)
        # A list may turn out too large for an event, and sends nothing before its answer.
        trip.prefer_stream(start_soon=request.method not in LISTS)
        if session is None:
            # With no session there is no other way to cancel.
            trip.connection.when_lost(exchange.cancel)
            return await exchange.answer(self._server.handle)
        if self._sessions.arrivals.is_cancelled(session.id, request.id):
            exchange.withdraw()
        # In a session, a closed connection is no cancel: the call runs on.
        session.running[request.id] = exchange
        try:
            answer = await exchange.answer(self._server.handle)
            return None if exchange.is_withdrawn else answer
        finally:
            del session.running[request.id]
            self._sessions.mark_used(session)

    async def _pass_on(self, message: types.JSONRPCMessage, session: HttpSession | None) -> None:
        """A cancel or an answer is for a request that any bridge may be running. The rest need no action."""
        if session is None:
            return
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            await self._sessions.answer(session, message)
        elif message.method == "notifications/roots/list_changed":
            await session.roots_changed()
        elif message.method == "notifications/cancelled":
            id = as_request_id((message.params or {}).get("requestId"))
            if id is not None:
                await self._sessions.cancel(session, id)

    async def _session(self, trip: RoundTrip) -> HttpSession | None:
        """Hosted clients may leave out the id. Such a request is served with no capabilities."""
        id = trip.headers.get(SESSION_HEADER)
        if not id:
            return None
        session = await self._sessions.find(id, trip.user)
        trip.response_headers.append((SESSION_HEADER.encode(), session.id.encode()))
        return session

    async def _required_session(self, trip: RoundTrip) -> HttpSession:
        session = await self._session(trip)
        if session is None:
            raise Refused(400, "This request needs an Mcp-Session-Id header, which `initialize` gives.")
        return session


def _exchange(
    request: types.JSONRPCRequest,
    version: str,
    capabilities: Any,
    trip: RoundTrip,
    session: HttpSession | None = None,
) -> Exchange:
    return Exchange(
        request,
        version,
        capabilities,
        trip.identity,
        trip.event,
        session=session,
        can_ask=trip.can_stream,
        headers=trip.headers,
        reauthenticate=trip.scope[REAUTHENTICATE],
    )


def _request_ids(body: Any, most: int) -> list[types.RequestId]:
    batch = body[:most] if isinstance(body, list) else [body]
    ids = (as_request_id(each.get("id")) for each in batch if isinstance(each, dict) and "method" in each)
    return [id for id in ids if id is not None]


def _failure(body: Any, trip: RoundTrip, is_stateless: bool, error: CallError) -> Json | list[Raw]:
    """The answer to a relayed request, or to all of a batch, whose own answer will never come."""
    if isinstance(body, list):
        requests = [each for each in body if isinstance(read_message(each), types.JSONRPCRequest)]
        return [Raw(jsontext.encode(_failure(each, trip, is_stateless, error))) for each in requests]
    request = cast(types.JSONRPCRequest, read_message(body))
    correlation_id = _exchange(request, _version(trip, None), None, trip).caller().correlation_id
    if request.method != "tools/call":
        details = error_object(error, correlation_id)
        return error_answer(request.id, types.INTERNAL_ERROR, error.message, details)
    result = error_result(error, correlation_id) | ({"resultType": "complete"} if is_stateless else {})
    return {"jsonrpc": "2.0", "id": request.id, "result": result}


def _version(trip: RoundTrip, session: HttpSession | None) -> str:
    if session:
        return session.record.version
    return trip.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, ASSUMED_VERSION)


def _ends_work(body: Any) -> bool:
    """Whether it is a cancel, or an answer to a question. Those must pass however much their user holds."""
    if isinstance(body, list):
        return all(isinstance(each, dict) and _ends_work(each) for each in body)
    if not isinstance(body, dict):
        return False
    method, params = body.get("method"), body.get("params")
    if method == "tools/call":
        return isinstance(params, dict) and params.get("name") == CANCEL_TASK
    return method in (None, "notifications/cancelled", "tasks/cancel", "tasks/update")


def _is_stateless_without_header(body: Any, trip: RoundTrip) -> bool:
    """Such a request is refused as one of its own era, not served as an older one that has no session."""
    if SESSION_HEADER in trip.headers or not isinstance(body, dict):
        return False
    return claims_to_be_stateless(body.get("method"), body.get("params"))


def _check_headers(
    server: McpServer, trip: RoundTrip, body: Json, request: types.JSONRPCRequest
) -> inbound.InboundModernRoute:
    """A proxy may have acted on the headers, so they must agree with the body."""
    if len(trip.headers) < len(trip.scope["headers"]):
        repeated = inbound.find_duplicated_routing_header(Headers(scope=trip.scope).items())
        if repeated:
            raise Refused(
                400, f"{repeated} header appears more than once", types.HEADER_MISMATCH, id=request.id
            )
    name_param = "taskId" if request.method in tasks.METHODS else None
    route = inbound.classify_inbound_request(body, headers=trip.headers, name_param=name_param)
    if isinstance(route, inbound.InboundLadderRejection):
        raise _refusal(route, request.id)
    name, arguments = body["params"].get("name"), body["params"].get("arguments") or {}
    if request.method != "tools/call" or not isinstance(name, str):
        return route
    schema = server.schema_with_headers(trip.identity, name)
    if schema and isinstance(arguments, jsontext.Json):
        arguments = messages.mirrored_arguments(arguments, schema, request.id)
    if schema and isinstance(arguments, dict):
        rejection = inbound.validate_mcp_param_headers(schema, arguments, Headers(scope=trip.scope))
        if rejection:
            raise _refusal(rejection, request.id)
    return route


def _refusal(rejection: inbound.InboundLadderRejection, id: types.RequestId | None) -> Refused:
    status = inbound.ERROR_CODE_HTTP_STATUS[rejection.code]
    return Refused(status, rejection.message, rejection.code, id=id, data=rejection.data)


def _status(answer: Json, request: types.JSONRPCRequest, version: str) -> int:
    if "error" not in answer:
        return 200
    code = answer["error"]["code"]
    # Handlers use these codes too, as for an unknown tool. Only a malformed `_meta` makes one a bad request.
    if code in _GENERAL_CODES and _has_valid_meta(request, version):
        return 200
    return inbound.ERROR_CODE_HTTP_STATUS.get(code, 200)


def _has_valid_meta(request: types.JSONRPCRequest, version: str) -> bool:
    try:
        methods.validate_client_request("server/discover", version, request.params)  # It has no other params.
        types.RequestParams.model_validate(request.params, by_name=False)
    except ValidationError:
        return False
    return True
