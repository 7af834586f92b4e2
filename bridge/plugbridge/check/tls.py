"""The case about TLS. It starts a copy of the plugin of its own, with a certificate made for the purpose."""

import asyncio
import datetime
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc.aio import AioRpcError
from msgspec.structs import replace

from plugbridge.check.findings import Verdict
from plugbridge.check.subject import ID, LIMITS, RPC_TIMEOUT
from plugbridge.config import PluginConfig
from plugbridge.config.access import TlsConfig
from plugbridge.plugins.connections.grpc.channel import open_channel
from plugbridge.plugins.runners import Runner
from plugbridge.plugins.runners.local import LocalRunner
from plugbridge_proto.v1 import plugin_pb2 as pb
from plugbridge_proto.v1.plugin_pb2_grpc import PluginServiceStub

_HOST = "localhost"
# Between tries while the plugin starts.
_PAUSE = 0.1
_FIX = (
    "To run on another host, serve TLS with $PLUGBRIDGE_TLS_CERT and $PLUGBRIDGE_TLS_KEY, "
    "and require a client certificate that $PLUGBRIDGE_TLS_CLIENT_CA signed."
)


async def tls(config: PluginConfig) -> None:
    launch = config.launch
    if not launch or launch.transport != "tcp":
        raise Verdict("skip", "Only a plugin launched on TCP is given a certificate")
    with tempfile.TemporaryDirectory(prefix="plugbridge-check-") as folder:
        trusted = _write_certificates(Path(folder))
        env = {
            "PLUGBRIDGE_TLS_CERT": str(trusted.cert),
            "PLUGBRIDGE_TLS_KEY": str(trusted.key),
            "PLUGBRIDGE_TLS_CLIENT_CA": str(trusted.ca),
        }
        runner = LocalRunner(ID, replace(launch, env=launch.env | env))
        try:
            await runner.start()
            await _judge(runner, trusted, config.start_timeout)
        finally:
            await runner.stop()


async def _judge(runner: Runner, trusted: TlsConfig, start_timeout: float) -> None:
    deadline = asyncio.get_running_loop().time() + start_timeout
    while not await _answers(runner, trusted):
        if await _answers(runner, None):
            raise Verdict("warn", "The plugin was given a certificate, and served plain text", _FIX)
        if runner.process.exited.done() or asyncio.get_running_loop().time() > deadline:
            raise Verdict("warn", "The plugin was given a certificate, and did not serve", _FIX)
        await asyncio.sleep(_PAUSE)
    if await _answers(runner, replace(trusted, cert=None, key=None)):
        raise Verdict("fail", "The plugin served TLS to a client with no certificate", _FIX)


async def _answers(runner: Runner, tls: TlsConfig | None) -> bool:
    async with open_channel(runner.endpoint.address, LIMITS.result_size, tls=tls) as channel:
        try:
            await PluginServiceStub(channel).Describe(
                pb.DescribeRequest(),
                timeout=RPC_TIMEOUT,
                metadata=[("plugbridge-secret", runner.endpoint.secret)],
            )
        except AioRpcError:
            return False
    return True


def _write_certificates(folder: Path) -> TlsConfig:
    """An authority, and one certificate that serves both ends."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, margin = datetime.datetime.now(datetime.UTC), datetime.timedelta(hours=1)
    authority = x509.Name.from_rfc4514_string("CN=plugbridge check")

    def issue(subject: x509.Name, public: ec.EllipticCurvePublicKey, extension: x509.ExtensionType) -> bytes:
        builder = x509.CertificateBuilder(
            authority, subject, public, x509.random_serial_number(), now - margin, now + margin
        )
        certificate = builder.add_extension(extension, critical=False).sign(authority_key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    ca, cert, key_file = folder / "ca.pem", folder / "cert.pem", folder / "key.pem"
    ca.write_bytes(issue(authority, authority_key.public_key(), x509.BasicConstraints(True, None)))
    names = x509.SubjectAlternativeName([x509.DNSName(_HOST)])
    cert.write_bytes(issue(x509.Name.from_rfc4514_string(f"CN={_HOST}"), key.public_key(), names))
    key_file.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
    return TlsConfig(ca=ca, cert=cert, key=key_file, server_name=_HOST)
