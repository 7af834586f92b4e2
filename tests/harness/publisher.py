"""A web server that publishes packages, and can misbehave."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from harness import WAIT
from harness.programs import Feed


class Publisher(ThreadingHTTPServer):
    """Serves packages over TLS on loopback. `files` has each path's bytes, or a function of the handler."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(folder / "authority.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.env = {"SSL_CERT_FILE": str(folder / "authority.pem"), "no_proxy": "127.0.0.1"}
        self.files, self.requests, self._gates = {}, Feed(), []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def hold(self, path, data):
        """Sends half, and the rest once the event that it returns is set."""
        self._gates.append(gate := threading.Event())

        def answer(handler):
            handler.begin(200, {"Content-Length": len(data)}, data[: len(data) // 2])
            gate.wait(4 * WAIT)
            handler.wfile.write(data[len(data) // 2 :])

        self.files[path] = answer
        return gate

    def asked_for(self, path, times=0):
        """How often that was. It first waits until it has been so many `times`."""
        if times:
            self.requests.wait(lambda each: each[0] == path, times)
        return len(self.requests.matching(lambda each: each[0] == path))

    def handle_error(self, request, address):
        """Clients hang up, and refuse certificates."""

    def __exit__(self, *exception):
        for gate in self._gates:
            gate.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        answer = self.server.files.get(path)
        self.server.requests.add((path, self.headers))
        if callable(answer):
            answer(self)
        elif answer is None:
            self.begin(404, {})
        else:
            self.begin(200, {"Content-Length": len(answer)}, answer)

    def begin(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
