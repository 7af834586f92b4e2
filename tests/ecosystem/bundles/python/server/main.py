"""A bundle's server with a library of its own. Given the phrase "refuse ...", it quotes that and fails."""

import json
import os
import sys

from wording import GREETING

phrase = sys.argv[1]
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "greeter", "version": "1"},
        },
        "ping": {},
        "tools/list": {"tools": [{"name": "greet", "inputSchema": {"type": "object"}}]},
        "tools/call": {
            "content": [{"type": "text", "text": f"{GREETING} {'PLUGBRIDGE_SETTINGS' in os.environ}"}]
        },
    }
    answer = {"error": {"code": -32601, "message": "no such method"}}
    if phrase.startswith("refuse"):
        print(f"cannot use {phrase}", file=sys.stderr, flush=True)
        answer = {"error": {"code": -32603, "message": f"will not take {phrase}"}}
    elif request["method"] in results:
        answer = {"result": results[request["method"]]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
