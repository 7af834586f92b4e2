"""A real Valkey server."""

from harness.programs import Program, free_port, needs

PASSWORD = "store-s3cret"


class Valkey:
    def __init__(self, folder):
        port = free_port()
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
