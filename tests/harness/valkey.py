"""A real Valkey server."""

import socket
import threading
from contextlib import suppress

from harness.programs import Program, free_port, needs

PASSWORD = "store-s3cret"


class Valkey:
    def __init__(self, folder):
        port = self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{port}/2"
        self.config = f'[state]\nurl = "{self.url}"\n'
        self._command = [needs("valkey-server"), "--bind", "127.0.0.1", "--port", str(port), "--dir", folder]
        self._command += ["--requirepass", PASSWORD, "--appendonly", "yes", "--appendfsync", "always"]

    def start(self):
        self.program = Program(self._command)
        self.program.line_with("Ready to accept connections")
        return self

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.program.stop()


class MovableAddress:
    """Like a store's DNS name: new connections go to `target`, and open ones stay where they are."""

    def __init__(self, target):
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = target.url.replace(f":{target.port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self.target.port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with source, suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
