"""A real Valkey server."""

import shutil
import socket
import threading
from contextlib import suppress
from pathlib import Path

import redis

from harness.programs import Program, free_port, needs

PASSWORD = "store-s3cret"

_AGE = """
for _, key in ipairs(redis.call('KEYS', '*')) do
    local left = redis.call('PTTL', key)
    if left >= 0 then redis.call('PEXPIRE', key, left - ARGV[1]) end
end
"""


class Valkey:
    def __init__(self, folder, *options):
        self._data = Path(folder) / "appendonlydir"
        self._snapshot = Path(folder) / "snapshot"
        port = self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{port}/2"
        self.config = f'[state]\nurl = "{self.url}"\n'
        self._command = [needs("valkey-server"), "--bind", "127.0.0.1", "--port", str(port), "--dir", folder]
        self._command += ["--requirepass", PASSWORD, "--appendonly", "yes", "--appendfsync", "always"]
        self._command += options

    def start(self):
        self.program = Program(self._command)
        self.program.line_with("Ready to accept connections")
        return self

    def command(self, *words):
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*words)

    def snapshot(self):
        """Saves what it holds now, for `restart_from_snapshot`. A write that is copied in part is dropped."""
        shutil.rmtree(self._snapshot, ignore_errors=True)
        shutil.copytree(self._data, self._snapshot)

    def restart_from_snapshot(self):
        self._crash()
        shutil.copytree(self._snapshot, self._data)
        self.start()

    def restart_empty(self):
        self._crash()
        self.start()

    def age(self, seconds):
        """Brings every key's expiry closer, as a jump of the server's clock does."""
        self.command("EVAL", _AGE, 0, round(seconds * 1000))

    def _crash(self):
        self.program.process.kill()
        self.program.wait()
        shutil.rmtree(self._data)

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
