"""`plugbridge status`."""

import http.client
import json
import os
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit

import click

from plugbridge.cli.tables import print_table
from plugbridge.config import is_loopback

# A bridge answers from memory, so one that takes longer is in trouble.
TIMEOUT = 10


def show(url: str, as_json: bool) -> None:
    status = _fetch(url)
    plugins = status["plugins"]
    if as_json:
        print(json.dumps(status, indent=2, ensure_ascii=False))
    else:
        print_table(
            ("PLUGIN", "STATE", "REPLICAS", "RESTARTS", "IN FLIGHT", "QUEUED", "PROBLEM"),
            [
                (p["id"], p["state"], _ready(p), p["restarts"], p["in_flight"], p["queued"], _problem(p))
                for p in plugins
            ],
        )
        print_table(
            ("OPEN BREAKER", "TENANT", "LAST FAULT"),
            [
                (each["name"], each["tenant"] or "(another)", each["fault"] or "")
                for p in plugins
                for each in p["open_breakers"]
            ],
        )
    raise SystemExit(int(any(plugin["state"] != "ready" for plugin in plugins)))


def _ready(plugin: dict[str, Any]) -> str:
    return f"{sum(each['state'] == 'ready' for each in plugin['replicas'])}/{len(plugin['replicas'])}"


def _problem(plugin: dict[str, Any]) -> str:
    return next((str(each["problem"]) for each in (plugin, *plugin["replicas"]) if each["problem"]), "")


def _fetch(url: str) -> Any:
    url = f"127.0.0.1:{url}" if url.isdigit() else url
    url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/mcp") + "/status"
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise click.UsageError("URL is the bridge's, such as http://127.0.0.1:8000/mcp.") from None
    direct = [urllib.request.ProxyHandler({})] if is_loopback(parts.hostname) else []
    request = urllib.request.Request(url)
    if token := os.environ.get("PLUGBRIDGE_TOKEN", "").strip():
        if not token.isascii() or not token.isprintable():
            raise click.UsageError("PLUGBRIDGE_TOKEN holds characters that no token has.")
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.build_opener(*direct).open(request, timeout=TIMEOUT) as response:
            status = json.load(response)
        if isinstance(status, dict) and "plugins" in status:
            return status
    except OSError as error:
        reason = error if isinstance(error, urllib.error.HTTPError) else getattr(error, "reason", error)
        fix = "; the token in PLUGBRIDGE_TOKEN is refused" if token else "; put a token in PLUGBRIDGE_TOKEN"
        raise click.ClickException(f"{url}: {reason}" + fix * (getattr(error, "code", 0) == 401)) from None
    except (ValueError, http.client.HTTPException):
        pass
    raise click.ClickException(f"{url} did not answer as a bridge does.")
