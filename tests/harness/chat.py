"""A chat tool's incoming webhook, on loopback."""

import http.server
import json
import threading

from harness import WAIT
from harness.programs import eventually

SECRET_PATH = "hooks/only-plain-words"


class Chat(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.texts = []
        self.statuses = []  # Those of the next answers.
        self.answering = threading.Event()
        self.answering.set()
        self.config = f'[approvals]\nwebhook = "http://127.0.0.1:{self.server_port}/{SECRET_PATH}"\n'

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def ids(self, count):
        eventually(lambda: len(self.texts) >= count)
        return [text.split()[1] for text in self.texts]

    def handle_error(self, request, client_address):
        """The bridge may have hung up."""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        chat, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert (self.headers["Content-Type"], list(body)) == ("application/json", ["text"])
        status = chat.statuses.pop(0) if chat.statuses else 200
        chat.texts.append(body["text"])
        chat.answering.wait(WAIT)
        self.send_response(status)
        self.send_header("Location", self.path)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *arguments):
        """It would print the secret path."""
