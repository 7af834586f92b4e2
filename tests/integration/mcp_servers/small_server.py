"""An older MCP server on stdio. It uses no SDK, so it starts at once."""

import json
import os
import sys

TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}} for name in ("pid", "link", "confirm", "export", "raw")
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}, "resources": {}},
        "serverInfo": {"name": "small", "version": "1"},
    },
    "ping": {},
    "tools/list": {"tools": TOOLS},
    "resources/list": {"resources": [{"uri": "small://listed", "name": "listed"}]},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(id, value):
    send(id=id, result={"content": [], "structuredContent": value})


def call(id, name, arguments):
    if name == "pid":
        say(id, {"pid": os.getpid()})
    elif name == "export":
        value = {"text": "x" * arguments["size"]}
        send(
            id=id,
            result={"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": value},
        )
    elif name == "link":
        send(id=id, result={"content": [{"type": "resource_link", "name": "link", **arguments}]})
    else:
        schema = {"type": "object", "properties": {"n": {"type": "integer", **arguments}}}
        send(id=id, method="elicitation/create", params={"message": "Sure?", "requestedSchema": schema})


for line in sys.stdin:
    message = json.loads(line)
    id, method, params = message.get("id"), message.get("method"), message.get("params")
    if method == "notifications/cancelled":
        print("the request was cancelled", file=sys.stderr, flush=True)
    elif method == "tools/call" and params["name"] == "raw":
        # It answers with the result that it is given as text, and says what it was sent.
        print(line, file=sys.stderr, flush=True)
        print(f'{{"jsonrpc":"2.0","id":{id},"result":{params["arguments"]["result"]}}}', flush=True)
    elif method == "tools/call":
        call(id, params["name"], params["arguments"])
    elif method == "resources/read":
        send(id=id, result={"contents": [{"uri": params["uri"], "text": f"The text of {params['uri']}"}]})
    elif method in RESULTS:
        send(id=id, result=RESULTS[method])
    elif "result" in message:  # A question has the id of its call.
        say(id, message["result"]["content"])
    elif method and id is not None:
        send(id=id, error={"code": -32601, "message": "No such method."})
