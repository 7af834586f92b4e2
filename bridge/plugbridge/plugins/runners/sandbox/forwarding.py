"""The HTTP proxy's side of one connection: a tunnel, or one request.

Each answer says `Connection: close`, so a client connects again for its next request, which is checked anew.
"""

import asyncio
import re
import socket
from contextlib import aclosing, suppress
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import h11
from anyio import EndOfStream
from anyio.abc import ByteStream

from plugbridge.config.sandbox import Destination, destinations_of
from plugbridge.plugins.runners.sandbox.dialer import Dialer, Link
from plugbridge.plugins.runners.sandbox.routes import Refused, authority_of
from plugbridge.plugins.runners.sandbox.wire import LOST, Wire, splice

# A client may connect ahead of need, but not hold a place for ever.
HEAD_SECONDS = 60.0
# Twice what Node and nginx allow.
MAX_HEAD_BYTES = 32 * 1024
# Parsing takes time for each line, during which the bridge does nothing else. Servers allow about 100.
MAX_HEAD_LINES = 256
# Closing a socket with unread data resets it, and the client would lose its answer.
LINGER_SECONDS = 2.0
# The longest that DNS allows.
MAX_NAME_LENGTH = 253
MAX_LABEL_LENGTH = 63

_HEAD_END = re.compile(rb"\n\r?\n")
_FOR_ONE_HOP = (
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
    b"proxy-authenticate",
)

Headers = list[tuple[bytes, bytes]]
Head = h11.Request | h11.Response | h11.InformationalResponse


class _Target(NamedTuple):
    destination: Destination
    scheme: str = ""
    """Empty for a tunnel."""
    host: str = ""
    path: str = ""


class _Peer:
    def __init__(self, stream: ByteStream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, MAX_HEAD_BYTES)

    async def next(self) -> object:
        await asyncio.sleep(0)  # One read may hold thousands of tiny chunks.
        unparsed = b""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            data = b""
            with suppress(EndOfStream):
                data = await self.stream.receive()
            if self.http.their_state in (h11.IDLE, h11.SEND_RESPONSE):
                unparsed += data
                if _HEAD_END.split(unparsed, maxsplit=1)[0].count(b"\n") > MAX_HEAD_LINES:
                    raise h11.RemoteProtocolError("too many headers")
            self.http.receive_data(data)
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.send(data)

    async def pass_body_to(self, other: "_Peer") -> None:
        while isinstance(event := await self.next(), h11.Data):
            await other.send(event)
        # Only HTTP/1.1 has trailers, and a proxy may drop them.
        await other.send(h11.EndOfMessage())


async def serve(dialer: Dialer, inside: Wire) -> None:
    """Raises one of LOST."""
    client = _Peer(inside, h11.SERVER)
    try:
        async with asyncio.timeout(HEAD_SECONDS):
            request = await client.next()
        if not isinstance(request, h11.Request):
            return
        target = _target_of(request)
    except (h11.ProtocolError, ValueError):
        await _fail(client, 400, "The sandbox's proxy takes CONNECT, or a request with a whole URL.")
    else:
        await _answer(dialer, inside, client, request, target)
    await inside.send_eof()
    async with asyncio.timeout(LINGER_SECONDS):
        async for _ in inside:
            pass


async def _answer(dialer: Dialer, inside: Wire, client: _Peer, request: h11.Request, target: _Target) -> None:
    try:
        link = await dialer.connect(target.destination, target.scheme)
        async with aclosing(link.stream):
            if target.scheme:
                await _forward(
                    inside, client, _passed_on(request, target, link), _Peer(link.stream, h11.CLIENT)
                )
            else:
                await client.next()
                await client.send(h11.Response(status_code=200, reason="OK", headers=[]))
                await _join(client, _Peer(link.stream, h11.CLIENT))
    except* Refused as refusals:
        await _fail(client, 403, f"The sandbox refused this: {refusals.exceptions[0]}.")
    except* (*LOST, h11.ProtocolError) as errors:
        error = errors.exceptions[0]
        reason = (
            "it timed out" if isinstance(error, TimeoutError) else str(error) or "the connection was lost"
        )
        await _fail(client, 502, f"The sandbox's proxy got no answer from {target.destination}: {reason}.")


async def _forward(inside: Wire, client: _Peer, request: h11.Request, host: _Peer) -> None:
    """A host may answer before it has the body, so both go on at once."""

    async def upload() -> None:
        with suppress(BrokenPipeError, ConnectionResetError):  # The host's answer may still be there to read.
            await client.pass_body_to(host)
        await inside.receive(1, socket.MSG_PEEK)  # It raises if the client leaves, which ends the request.

    await host.send(request)
    async with asyncio.TaskGroup() as tasks:
        uploading = tasks.create_task(upload())
        await _download(host, client)
        uploading.cancel()
    if host.http.their_state is h11.SWITCHED_PROTOCOL:
        await _join(client, host)


async def _download(host: _Peer, client: _Peer) -> None:
    while isinstance(head := await host.next(), h11.InformationalResponse):
        if client.http.their_http_version != b"1.0":
            await client.send(head)
        if head.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            return
    if not isinstance(head, h11.Response):
        raise EndOfStream
    headers = [*_end_to_end(head), (b"Connection", b"close")]
    await client.send(h11.Response(status_code=head.status_code, reason=head.reason, headers=headers))
    await host.pass_body_to(client)


async def _join(one: _Peer, other: _Peer) -> None:
    """What follows is not HTTP, and some of it may have been read already."""
    for source, sink in (one, other), (other, one):
        if early := source.http.trailing_data[0]:
            await sink.stream.send(early)
    await splice(one.stream, other.stream)


async def _fail(client: _Peer, status: int, text: str) -> None:
    """Once an answer has begun, it can only be cut short."""
    if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
        return
    body = f"{text}\n".encode()
    headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
    await client.send(h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers))
    with suppress(h11.LocalProtocolError):  # An answer to HEAD has no body.
        await client.send(h11.Data(body))


def _target_of(request: h11.Request) -> _Target:
    """Raises ValueError. Older versions of axios ask for an https URL, and leave TLS to the proxy."""
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        return _Target(_destination(target))
    url = urlsplit(target, allow_fragments=False)
    destination = _destination(authority_of(url))
    host = url.netloc.rpartition("@")[2]
    path = target[len(f"{url.scheme}://{url.netloc}") :]
    return _Target(destination, url.scheme, host, path if path.startswith("/") else f"/{path}")


def _destination(authority: str) -> Destination:
    """Raises ValueError. What it returns is safe to log."""
    first = destinations_of(authority)[0]
    if len(first.name) > MAX_NAME_LENGTH or max(map(len, first.name.split("."))) > MAX_LABEL_LENGTH:
        raise ValueError
    if "*" in first.name or not authority.endswith(f":{first.port}"):
        raise ValueError
    return first


def _passed_on(request: h11.Request, target: _Target, link: Link) -> h11.Request:
    """Its Host is the URL's, since one server may hold sites that are not listed."""
    headers = [each for each in _end_to_end(request) if each[0].lower() != b"host"]
    connection = b"close"
    if any(name == b"upgrade" for name, _ in request.headers):
        connection = b", ".join(value for name, value in request.headers if name == b"connection")
    return h11.Request(
        method=request.method,
        target=f"http://{target.host}{target.path}" if link.is_to_proxy else target.path,
        headers=[(b"Host", target.host.encode()), *headers, (b"Connection", connection or b"close")],
    )


def _end_to_end(head: Head) -> Headers:
    """With two ways to find a body's end, the next hop could take a part of it for another request."""
    dropped: list[bytes] = [*_FOR_ONE_HOP]
    if any(name == b"transfer-encoding" for name, _ in head.headers):
        dropped.append(b"content-length")
    return [each for each in head.headers.raw_items() if each[0].lower() not in dropped]
