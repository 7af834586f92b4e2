"""Calls a REST plugin's tools with arguments made from their schemas, and has the requests judged."""

import base64
import json
import random
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from jsonschema import Draft202012Validator
from uv import find_uv_bin

from harness import ROOT
from harness.programs import environment, needs_node_22
from harness.real_servers import node_modules
from harness.samples import Sampler, marked_texts

# A seed gives this many tries at arguments that fit a schema.
TRIES = 20
# The first run installs the validator, and a large document takes it minutes.
MAX_SECONDS = 900


class Recorder(ThreadingHTTPServer):
    """Answers every request with 204."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def record(self):
        body = base64.b64encode(self.rfile.read(int(self.headers.get("Content-Length", 0)))).decode()
        sent = {"method": self.command, "target": self.path, "headers": self.headers.items(), "body": body}
        self.server.requests.append(sent)
        self.send_response(204)
        self.end_headers()

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_TRACE = record

    def log_message(self, *arguments):
        pass


@dataclass
class Trial:
    tool: str
    arguments: dict | None
    """None if none could be made."""
    request: dict | None = None
    problems: list = field(default_factory=list)


def try_tool(client, recorder, tool, seed):
    sampler = Sampler(tool["inputSchema"], random.Random(f"{seed} {tool['name']}"))
    fits = Draft202012Validator(tool["inputSchema"]).is_valid
    trial = Trial(tool["name"], next(filter(fits, (sampler.arguments() for _ in range(TRIES))), None))
    if trial.arguments is None:
        trial.problems.append("no arguments that fit its schema were found")
        return trial
    result = client.request("tools/call", {"name": trial.tool, "arguments": trial.arguments}).result()
    if result.get("isError"):
        trial.problems.append(f"the call failed: {result['content'][0]['text']}")
    else:
        (trial.request,) = recorder.requests
    recorder.requests.clear()
    return trial


def judge(document, trials):
    """Adds to each trial what openapi-core refuses, or any text that it did not read as given."""
    sent = [each for each in trials if each.request]
    script = Path(__file__).with_name("openapi_validator.py")
    for trial, problems in _verdicts([find_uv_bin(), "run", "--quiet", "--script", script, document], sent):
        trial.problems += problems


def judge_again(document, trials):
    """Clears the refused requests that openapi-backend accepts."""
    if refused := [each for each in trials if each.request and each.problems]:
        command = [needs_node_22(), Path(__file__).with_name("openapi_second_validator.cjs"), document]
        modules = str(node_modules("openapi-backend", "5.21.2"))
        for trial, problems in _verdicts(command, refused, NODE_PATH=modules):
            trial.problems = [trial.problems[0], f"openapi-backend: {problems[0]}"] if problems else []


def _verdicts(command, trials, **env):
    printed = _run(command, json.dumps([each.request for each in trials]), **env)
    for trial, verdict in zip(trials, json.loads(printed), strict=True):
        lost = [text for text in marked_texts(trial.arguments) if text not in verdict["read"]]
        yield trial, verdict["errors"] or [f"the validator did not read {text!r}" for text in lost[:1]]


def converted(document, folder):
    """A Swagger 2.0 document as OpenAPI 3, which is all that the validator reads."""
    converter = node_modules("swagger2openapi", "7.0.8") / "swagger2openapi/swagger2openapi.js"
    _run([needs_node_22(), converter, "--patch", "--outfile", folder / "converted.json", document])
    return folder / "converted.json"


def _run(command, input="", **env):
    env = environment({"UV_CACHE_DIR": str((ROOT / ".tools/uv-cache").resolve()), **env})
    done = subprocess.run(command, input=input, env=env, capture_output=True, text=True, timeout=MAX_SECONDS)
    assert done.returncode == 0, done.stderr
    return done.stdout
