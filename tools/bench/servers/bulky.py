"""An MCP server on stdio. Each tool sends about a megabyte, in the shape that it is named for."""

import json
import sys

SIZE = 1_000_000
NEST = "[" * 60 + "]" * 60


def many(item, between=","):
    return between.join([item] * (SIZE // (len(item) + 1)))


def notification(method, params):
    return json.dumps({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params})


TEXT = '{"type":"text","text":""}'
LINK = '{"type":"resource_link","uri":"a:b","name":""}'
WITH_META = f'{{"type":"text","text":"","_meta":{{"a":[{",".join([NEST] * 100)}]}}}}'
# By tool: the lines that come first, and the members of the result.
ANSWERS = {
    "structured": ("", f'"content":[],"structuredContent":{{"a":[{many(NEST)}]}}'),
    "blocks": ("", f'"content":[{many(TEXT)}]'),
    "links": ("", f'"content":[{many(LINK)}]'),
    "meta": ("", f'"content":[],"_meta":{{"a":[{many(NEST)}]}}'),
    "block_metas": ("", f'"content":[{many(WITH_META)}]'),
    "details": ("", f'"content":[],"isError":true,"structuredContent":{{"a":[{",".join([NEST] * 1000)}]}}'),
    "failure": ("", f'"content":[],"isError":true,"structuredContent":{{"a":[{many(NEST)}]}}'),
    "logs": (many(notification("message", {"level": "info", "data": "a"}), "\n"), '"content":[]'),
    "list": (notification("tools/list_changed", {}), '"content":[]'),
}
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
LONG_LIST = 20_000

lists = 0
for request in map(json.loads, sys.stdin):
    method, body = request["method"], '"result":{}'
    if method == "initialize":
        body = f'"result":{json.dumps(GREETING)}'
    elif method == "tools/list":
        # Each change renames every added tool, so that none is known already.
        added = [f"t{lists}_{n}" for n in range(LONG_LIST if lists else 0)]
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in [*ANSWERS, *added]]
        body = f'"result":{json.dumps({"tools": tools}, separators=",:")}'
    elif method == "tools/call":
        lists += request["params"]["name"] == "list"
        before, members = ANSWERS[request["params"]["name"]]
        print(before)
        body = f'"result":{{{members}}}'
    if "id" in request:
        print(f'{{"jsonrpc":"2.0","id":{request["id"]},{body}}}', flush=True)
