"""The official TypeScript client, driven through tests/node/client.mjs."""

import itertools
import json
import subprocess
import threading

from harness.programs import Feed, Program, needs, node_project


class TypeScriptClient(Program):
    def __init__(self, era, *target, env=None):
        command = [needs("node"), node_project() / "client.mjs", era, *target]
        super().__init__(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        self.reports = Feed()
        self._ids = itertools.count(1)
        threading.Thread(target=self._read_reports, daemon=True).start()

    def _read_reports(self):
        for line in self.process.stdout:
            self.reports.add(json.loads(line))

    def send(self, **command):
        id = next(self._ids)
        print(json.dumps({"id": id, **command}), file=self.process.stdin, flush=True)
        return id

    def answer(self, id):
        report = self.reports.wait(lambda report: report.get("id") == id)
        return report.get("result") or report["thrown"]

    def call(self, name, **arguments):
        return self.answer(self.send(name=name, arguments=arguments))
