"""MCP clients that show the JSON-RPC itself, for what the official clients hide or refuse to send."""

import http.client
import itertools
import json
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from harness import MODERN, WAIT
from harness.programs import Feed

ERROR = "plugbridge/error"
INFO = {"name": "tests", "version": "1"}


class Pending:
    """A request on its way. Its id is also its progress token."""

    def __init__(self, client, id):
        self.client, self.id = client, id

    def response(self):
        return self.client.received.wait(lambda m: m.get("id") == self.id and "method" not in m)

    def result(self):
        response = self.response()
        assert "result" in response, response
        return response["result"]

    def value(self):
        result = self.result()
        assert not result.get("isError"), result
        return result["structuredContent"] if "structuredContent" in result else result["content"][0]["text"]

    def error(self):
        """The error object of a failed tool call, once its shape has been checked."""
        result = self.result()
        assert result.get("isError"), result
        assert "structuredContent" not in result
        (block,) = result["content"]
        assert json.loads(block["text"]) == result["_meta"][ERROR]
        return result["_meta"][ERROR]

    def _is_progress(self, message):
        return message.get("params", {}).get("progressToken") == self.id

    def progress(self):
        return [message["params"] for message in self.client.received.matching(self._is_progress)]

    def started(self):
        self.client.received.wait(self._is_progress)
        return self

    def cancel(self):
        self.client.cancel(self.id)


class Client:
    def __init__(self, era, capabilities):
        self.era = era
        self.capabilities = capabilities or {}
        self.received = Feed()
        self._ids = itertools.count(1)

    def open(self):
        if self.era != MODERN:
            hello = {"protocolVersion": self.era, "capabilities": self.capabilities, "clientInfo": INFO}
            self.hello = self.request("initialize", hello).result()
            self.notify("notifications/initialized")
        return self

    def message(self, method, params=None, meta=None):
        id = next(self._ids)
        meta = {"progressToken": id, **(meta or {})}
        if self.era == MODERN:
            meta["io.modelcontextprotocol/protocolVersion"] = self.era
            meta["io.modelcontextprotocol/clientCapabilities"] = self.capabilities
            meta["io.modelcontextprotocol/clientInfo"] = INFO
        meta = {key: value for key, value in meta.items() if value is not None}
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": {**(params or {}), "_meta": meta}}

    def request(self, method, params=None, meta=None):
        message = self.message(method, params, meta)
        self.send(message)
        return Pending(self, message["id"])

    def notify(self, method, params=None):
        self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def call(self, tool, /, _meta=None, **arguments):
        return self.request("tools/call", {"name": tool, "arguments": arguments}, _meta)

    def read(self, uri):
        return self.request("resources/read", {"uri": uri})

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list").result()["tools"]}

    def listen(self, **wanted):
        """Starts hearing of changes, in the way of its era."""
        if self.era == MODERN:
            everything = dict.fromkeys(
                ("toolsListChanged", "resourcesListChanged", "promptsListChanged"), True
            )
            self.request("subscriptions/listen", {"notifications": everything | wanted})
            self.received.wait(lambda m: m.get("method") == "notifications/subscriptions/acknowledged")
        return self

    def heard(self, method):
        return [m.get("params") for m in self.received.matching(lambda m: m.get("method") == method)]

    def hear(self, method, count=1):
        return self.received.wait(lambda m: m.get("method") == method, count)

    def cancel(self, id):
        self.notify("notifications/cancelled", {"requestId": id})


class StdioClient(Client):
    def __init__(self, process, era, capabilities):
        super().__init__(era, capabilities)
        self._process = process
        self.lines = []
        self.reading = threading.Event()
        self.reading.set()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self._process.stdout as output:
            for line in output:
                self.lines.append(line)
                parsed = json.loads(line)
                for message in parsed if isinstance(parsed, list) else [parsed]:
                    self.received.add(message)
                self.reading.wait()

    def send(self, message):
        self.write(json.dumps(message).encode() + b"\n")

    def write(self, data):
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def close(self):
        self.reading.set()
        with suppress(OSError):
            self._process.stdin.close()


class HttpClient(Client):
    def __init__(self, url, era, capabilities=None, headers=None, source="127.0.0.1"):
        super().__init__(era, capabilities)
        self._source = source
        self._url = urlsplit(url)
        self.headers = dict(headers or {})
        self._sockets = {}

    def exchange(self, method, message=None, path=None, headers=None, key=None):
        """Sends one HTTP request; call `getresponse()` on what this returns."""
        all_headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Mcp-Protocol-Version": self.era,
            **self.headers,
            **(headers or {}),
        }
        if self.era == MODERN and isinstance(message, dict):
            all_headers["Mcp-Method"] = message["method"]
            if name := next(filter(None, map(message["params"].get, ("name", "uri", "taskId"))), None):
                all_headers["Mcp-Name"] = name
        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        connection = kind(self._url.netloc, timeout=3 * WAIT, source_address=(self._source, 0))
        body = json.dumps(message) if isinstance(message, dict) else message
        connection.request(method, path or self._url.path, body, all_headers)
        self._sockets[key or object()] = connection.sock
        return connection

    def send(self, message):
        is_request = "id" in message and "method" in message
        key = message["id"] if is_request else object()
        connection = self.exchange("POST", message, key=key)
        if is_request:
            threading.Thread(target=self._read, args=[connection, key], daemon=True).start()
        else:
            self._read(connection, key)

    def _read(self, connection, key, response=None):
        with suppress(OSError, http.client.HTTPException), response or connection.getresponse() as response:
            if session := response.getheader("Mcp-Session-Id"):
                self.headers["Mcp-Session-Id"] = session
            if "event-stream" in response.getheader("Content-Type", ""):
                for line in response:
                    if line.startswith(b"data: {"):
                        self.received.add(json.loads(line[6:]))
            elif response.status == 200:
                self.received.add(json.loads(response.read()))
            elif response.status != 202:
                body = response.read().decode()
                parsed = json.loads(body) if body.startswith("{") else {"body": body}
                self.received.add({**parsed, "id": key, "status": response.status})
        connection.close()
        self._sockets.pop(key, None)

    def listen(self, **wanted):
        if self.era != MODERN:
            connection = self.exchange("GET", key="stream")
            threading.Thread(
                target=self._read, args=[connection, "stream", connection.getresponse()], daemon=True
            ).start()
        return super().listen(**wanted)

    def cancel(self, id):
        if self.era == MODERN:
            self._sockets[id].shutdown(socket.SHUT_RDWR)
        else:
            super().cancel(id)

    @property
    def open_streams(self):
        return [key for key in list(self._sockets) if isinstance(key, int | str)]

    def close(self):
        for each in list(self._sockets.values()):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
