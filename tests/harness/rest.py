"""A small REST service that records each request as it came, and answers as the test says."""

import json
import threading
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from harness.programs import Feed


class Seen(NamedTuple):
    method: str
    target: str
    headers: Message
    body: bytes


def answer(body=b"", status=200, **headers):
    """A dict or a list is sent as JSON. A header's name has "_" for "-"."""
    if isinstance(body, dict | list):
        body, headers = json.dumps(body), {"content_type": "application/json"} | headers
    data = body.encode() if isinstance(body, str) else body

    def send(handler):
        handler.send_response(status)
        for name, value in ({"content_length": len(data)} | headers).items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        if handler.command != "HEAD":
            handler.wfile.write(data)

    return send


def hang_up(handler):
    handler.close_connection = True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        service = self.server.service
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        send = service.answers.pop(0) if service.answers else answer({})
        service.seen.append(Seen(self.command, self.requestline.split()[1], self.headers, body))
        service.requests.add(service.seen[-1])
        send(self)

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class RestService:
    """With no answer left, it sends an empty object. `tls` is a server's SSLContext."""

    def __init__(self, tls=None):
        self.answers, self.seen, self.requests = [], [], Feed()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.service = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def will(self, *answers):
        """Forgets what it has seen. Each answer is a function of the handler, for one request."""
        self.answers, self.seen, self.requests = list(answers), [], Feed()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
