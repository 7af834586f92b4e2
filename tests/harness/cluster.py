"""Several bridges on one store, with a server that shows which instance answered."""

import grp
import json
import os
import pwd
import re
import socket
import sys
from contextlib import contextmanager

import trustme

from harness import ROOT
from harness.programs import Program, eventually, free_port, needs

COUNTING = ROOT / "tests/integration/mcp_servers/counting_server.py"
LOST = "any state that it held in memory was lost"


def counting(id="c", settings=""):
    return f"[plugins.{id}]\nmcp = {json.dumps([sys.executable, '-IS', str(COUNTING)])}\n{settings}\n"


def count(client, tool="c__count"):
    """The instance's process, the calls that it has had, and whether the user was told of a loss."""
    result = client.call(tool).result()
    assert not result.get("isError"), result
    pid, calls = map(int, result["content"][0]["text"].split())
    return pid, calls, LOST in result["content"][-1]["text"]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def behind_nginx(bridges, folder, monkeypatch, will_reload=False):
    """deploy/nginx.conf itself, with other ports and a test certificate. Gives its URL."""
    port, authority = free_port(), trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "ca.pem"))
    site = (ROOT / "deploy/nginx.conf").read_text().replace("listen 443", f"listen 127.0.0.1:{port}")
    site = re.sub(r"/etc/ssl/\S+;", f"{folder}/site.pem;", site)
    if will_reload:
        site = site.replace("# keepalive_min_timeout", "keepalive_min_timeout")
    for example, bridge in zip(("127.0.0.1:8001", "127.0.0.1:8002"), bridges, strict=True):
        site = site.replace(example, bridge.url.split("/")[2])
    folders = "".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"user {pwd.getpwuid(os.getuid()).pw_name} {grp.getgrgid(os.getgid()).gr_name};"
        f"daemon off; worker_shutdown_timeout 9s; pid {folder}/pid; events "
        f"{{}} http {{ access_log off; {folders}\n{site} }}"
    )
    with Program([needs("nginx"), "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]):
        eventually(lambda: listens(port))
        yield f"https://127.0.0.1:{port}/mcp"
