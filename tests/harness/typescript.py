"""The official TypeScript client, driven through the programs in tests/node."""

import itertools
import json
import subprocess
import threading
from contextlib import suppress

import psutil

from harness import WAIT
from harness.programs import Feed, Program, needs, node_project


class TypeScriptClient(Program):
    script = "client.mjs"
    patience = WAIT

    def __init__(self, *arguments, env=None):
        command = [needs("node"), node_project() / self.script, *arguments]
        super().__init__(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        self.reports = Feed()
        self._ids = itertools.count(1)
        self._sending = threading.Lock()
        threading.Thread(target=self._read_reports, daemon=True).start()

    def _read_reports(self):
        for line in self.process.stdout:
            self.reports.add(json.loads(line))

    def send(self, **command):
        with self._sending:
            id = next(self._ids)
            print(json.dumps({"id": id, **command}), file=self.process.stdin, flush=True)
        return id

    def answer(self, id):
        report = self.reports.wait(lambda report: report.get("id") == id, within=self.patience)
        return report.get("result") or report["thrown"]

    def call(self, name, **arguments):
        return self.answer(self.send(name=name, arguments=arguments))


class DesktopClient(TypeScriptClient):
    """`server` is an entry of a desktop configuration. With `roots` it also elicits and samples."""

    script = "desktop.mjs"
    # Several real servers, or a browser, may be starting.
    patience = 90

    def __init__(self, server, roots=None, env=None):
        uris = roots and [each.as_uri() for each in roots]
        super().__init__(json.dumps({"server": server, "roots": uris}), env=env)

    def do(self, action, params=None):
        result = self.answer(self.send(action=action, params=params))
        assert isinstance(result, dict), f"the client threw: {result}"
        return result

    def tools(self):
        return {each["name"]: each for each in self.do("list")["tools"]}

    def call(self, tool, /, **arguments):
        return self.do("call", {"name": tool, "arguments": arguments})

    def change_roots(self, *roots):
        self.do("changeRoots", [each.as_uri() for each in roots])

    def stop(self):
        """Closing a server ends npx, but not always what that has started."""
        started = psutil.Process(self.process.pid).children(recursive=True)
        self.process.stdin.close()
        try:
            self.process.wait(WAIT)
        finally:
            for each in started:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            super().stop()


def text_of(result):
    return "\n".join(each["text"] for each in result["content"] if each["type"] == "text")
