"""Where the keys that sign tokens may come from."""

import json
import ssl
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
import trustme

from harness.issuer import AUDIENCE, ISSUER, Issuer
from plugbridge_kit._common.jwt import MAX_KEY_SET_BYTES, KeysUnavailable, Verifier

pytestmark = pytest.mark.anyio


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def key_set(issuer):
    public = jwt.algorithms.ECAlgorithm.to_jwk(issuer.key.public_key(), as_dict=True)
    return json.dumps({"keys": [{**public, "kid": issuer.key_id}]})


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.agents.append(self.headers["User-Agent"])
        if self.server.redirect:
            self.send_response(302)
            self.send_header("Location", self.server.redirect)
            self.end_headers()
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.server.body.encode())


@pytest.fixture
def serve(key_set, tmp_path, monkeypatch):
    """Starts a server that gives the keys, or redirects to another."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "*")
    with ExitStack() as stack:

        def start(scheme, redirect=None):
            server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Site))
            if scheme == "https":
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                authority.issue_cert("127.0.0.1").configure_cert(context)
                server.socket = context.wrap_socket(server.socket, server_side=True)
            server.url = f"{scheme}://127.0.0.1:{server.server_port}/keys"
            server.redirect, server.body, server.agents = redirect, key_set, []
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


def chain(serve, schemes):
    """Servers that each redirect to the next."""
    servers = [serve(schemes[-1])]
    for scheme in reversed(schemes[:-1]):
        servers.insert(0, serve(scheme, servers[0].url))
    return servers


async def subject(url, issuer):
    return (await Verifier(url, ISSUER, AUDIENCE).claims(issuer.sign()))["sub"]


@pytest.mark.parametrize("schemes", ["https http", "https http https", "http https http"])
async def test_a_redirect_from_https_to_http_is_not_followed(serve, issuer, schemes, caplog):
    servers = chain(serve, schemes.split())
    with pytest.raises(KeysUnavailable):
        await subject(servers[0].url, issuer)
    assert servers[-1].agents == []
    assert "redirects to http" in caplog.text


async def test_plain_http_does_not_redirect_to_another_host(serve, issuer):
    other = serve("http")
    with pytest.raises(KeysUnavailable):
        await subject(serve("http", other.url.replace("127.0.0.1", "localhost")).url, issuer)
    assert other.agents == []


@pytest.mark.parametrize("schemes", ["https", "https https", "http https", "http http"])
async def test_safe_redirects_are_followed_with_our_user_agent(serve, issuer, schemes):
    servers = chain(serve, schemes.split())
    assert await subject(servers[0].url, issuer) == "grace"
    assert [server.agents for server in servers] == [["plugbridge"]] * len(servers)


async def test_the_old_keys_serve_after_a_refused_redirect(serve, issuer, monkeypatch):
    site, plain = serve("https"), serve("http")
    verifier = Verifier(site.url, ISSUER, AUDIENCE)
    await verifier.claims(issuer.sign())
    site.redirect = plain.url
    monkeypatch.setattr("plugbridge_kit._common.jwt.MIN_FETCH_INTERVAL", 0)
    with pytest.raises(KeysUnavailable):
        await verifier.claims(issuer.sign(key_id="new"))
    assert (len(site.agents), plain.agents) == (2, [])
    assert (await verifier.claims(issuer.sign()))["sub"] == "grace"


async def test_plain_http_ignores_the_proxy(serve, issuer, monkeypatch):
    proxy = serve("http")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", proxy.url)
    assert await subject(serve("http").url, issuer) == "grace"
    assert proxy.agents == []


async def test_a_file_serves_up_to_the_size_limit(key_set, issuer, tmp_path):
    path = tmp_path / "keys.json"
    path.write_text(key_set.rjust(MAX_KEY_SET_BYTES))
    assert await subject(path.as_uri(), issuer) == "grace"
    path.write_text(key_set.rjust(MAX_KEY_SET_BYTES + 1))
    with pytest.raises(KeysUnavailable):
        await subject(path.as_uri(), issuer)
