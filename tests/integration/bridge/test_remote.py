"""Plugins on other machines: TLS, mutual TLS and the bridge's own tokens."""

import json
import sys
from contextlib import ExitStack

import grpc
import jwt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from harness import MODERN, PLUGINS, WAIT
from harness.bridge import bearer, token
from harness.in_process import command
from harness.programs import Program, free_port
from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceStub

IDENTITY = '[identity]\nissuer = "https://bridge.example"\nsigning_key = "signing.pem"\n'


@pytest.fixture
def folder(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other-ca.pem")
    for name, hosts in (("plugin", ["plugin.example", "127.0.0.1"]), ("bridge", ["bridge.example"])):
        authority.issue_cert(*hosts).private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (tmp_path / "signing.pem").write_bytes(ed25519.Ed25519PrivateKey.generate().private_bytes(*forms))
    return tmp_path


@pytest.fixture
def remote(folder):
    with ExitStack() as stack:

        def start(script, **settings):
            address = f"127.0.0.1:{free_port()}"
            env = {f"PLUGBRIDGE_{key}": value for key, value in {"ADDRESS": address, **settings}.items()}
            stack.enter_context(Program([sys.executable, "-u", PLUGINS / script], env, cwd=folder)).line_with(
                "serves" if script == "unruly.py" else "msg=serving"
            )
            return address

        yield start


def test_mutual_tls_admits_only_the_right_pair(folder, remote):
    address = remote("good.py", TLS_CERT="plugin.pem", TLS_KEY="plugin.pem", TLS_CLIENT_CA="ca.pem")
    mine = 'cert = "bridge.pem", key = "bridge.pem"'
    ways = {
        "right": f'tls = {{ ca = "ca.pem", {mine} }}',
        "named": f'tls = {{ ca = "ca.pem", {mine}, server_name = "plugin.example" }}',
        "misnamed": f'tls = {{ ca = "ca.pem", {mine}, server_name = "other.example" }}',
        "untrusted": f'tls = {{ ca = "other-ca.pem", {mine} }}',
        "unknown": 'tls = { ca = "ca.pem" }',
        "plain": "",
    }
    config = "".join(f'[plugins.{id}]\naddress = "{address}"\n{way}\n' for id, way in ways.items())
    (folder / "plugbridge.toml").write_text(config)
    plugins = json.loads(command("list", "--json", cwd=folder).stdout)["plugins"]
    assert [each["id"] for each in plugins if not each["problem"]] == ["right", "named"]


def test_a_plugin_believes_only_a_token_that_names_its_caller(serve, folder, remote):
    port = free_port()
    checks = {
        "JWKS_URL": f"http://127.0.0.1:{port}/.well-known/jwks.json",
        "ISSUER": "https://bridge.example",
    }
    good = remote("good.py", TLS_CERT="plugin.pem", TLS_KEY="plugin.pem", AUDIENCE="good", **checks)
    config = f'[plugins.good]\naddress = "{good}"\ntls.ca = "ca.pem"\n'
    config += f'[plugins.unruly]\naddress = "{remote("unruly.py")}"\n'
    bridge = serve(
        config + IDENTITY + token("ada-s3cret", tenant="acme"), flags=["--http", str(port)], folder=folder
    )
    client = bridge.client(MODERN, bearer("ada-s3cret"))
    assert client.call("good__whoami").value()["user_id"] == "ada"

    overheard = client.call("unruly__inspect").value()["metadata"]["authorization"].removeprefix("Bearer ")
    (key,) = jwt.PyJWKSet.from_json(bridge.get("/.well-known/jwks.json")[1]).keys
    claims = jwt.decode(overheard, key, audience="unruly")
    assert (claims["tenant"], claims["sub"], claims["scope"]) == ("acme", "ada", "mcp")
    assert claims["exp"] - claims["iat"] == 120

    def status(token, **caller):
        caller = pb.Caller(**{"tenant_id": "acme", "user_id": "ada", "scopes": ["mcp"], **caller})
        request = pb.InvokeRequest(caller=caller, tool=pb.ToolCall(name="scarce"))
        credentials = grpc.ssl_channel_credentials((folder / "ca.pem").read_bytes())
        with grpc.secure_channel(good, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            metadata = [("authorization", f"Bearer {token}")] if token else []
            return PluginServiceStub(channel).Invoke.future(request, WAIT, metadata).code().name

    fitting = jwt.encode(
        claims | {"aud": "good"}, (folder / "signing.pem").read_bytes(), "EdDSA", {"kid": key.key_id}
    )
    assert status(fitting) == "OK"
    assert [status(None), status(overheard)] == ["UNAUTHENTICATED"] * 2
    lies = {"tenant_id": "other"}, {"user_id": "bob"}, {"scopes": ["mcp", "admin"]}
    assert [status(fitting, **lie) for lie in lies] == ["PERMISSION_DENIED"] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"TLS_CERT": "plugin.pem", "TLS_KEY": "plugin.pem"}, "not a loopback address"),
        ({"TLS_CERT": "absent.pem"}, "PLUGBRIDGE_TLS_CERT must be the path"),
        ({"JWKS_URL": "https://bridge.example/keys"}, "PLUGBRIDGE_AUDIENCE"),
    ],
)
def test_the_kit_does_not_listen_unprotected(folder, settings, message):
    env = {f"PLUGBRIDGE_{key}": value for key, value in {"ADDRESS": "192.0.2.1:50051", **settings}.items()}
    with Program([sys.executable, PLUGINS / "good.py"], env, cwd=folder) as plugin:
        assert plugin.wait() == 2
        plugin.line_with(message)
