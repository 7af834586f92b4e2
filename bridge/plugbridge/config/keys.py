"""The bridge's signing keys. It is imported only if there are any, since cryptography is slow to load."""

from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

MIN_RSA_BITS = 2048


def load_signing_key(pem: bytes) -> tuple[Any, str]:
    """The key, and the JWT algorithm that goes with it."""
    try:
        key = load_pem_private_key(pem, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return key, "EdDSA"
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
        return key, "ES256"
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size >= MIN_RSA_BITS:
        return key, "RS256"
    raise ValueError(
        "not an unencrypted Ed25519, P-256 or RSA private key in PEM; "
        "make one with: openssl genpkey -algorithm ed25519"
    )
