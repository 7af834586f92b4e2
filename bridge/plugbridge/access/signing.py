"""The bridge's own tokens, with which it tells a remote plugin who is calling."""

import functools
import hashlib
import json
import time
from typing import Any

import jwt

from plugbridge.config.access import IdentityConfig
from plugbridge.config.keys import load_signing_key
from plugbridge.core.call import Caller

# A token is reused for one period and lasts two, so it has at least one left when it is sent.
PERIOD = 60
CACHED_TOKENS = 4096


class Signer:
    def __init__(self, config: IdentityConfig) -> None:
        self._issuer = config.issuer
        keys = [load_signing_key(pem) for pem in config.keys]
        self.key_set = {"keys": [_public_jwk(*key) for key in keys]}
        self._key, self._algorithm = keys[0]
        self._cached = functools.lru_cache(CACHED_TOKENS)(self._sign)

    def token(self, plugin: str, caller: Caller | None) -> str:
        """With no caller, it has no tenant, and so is good only for Describe and Cancel."""
        who = (caller.tenant, caller.user, caller.scopes) if caller else None
        return self._cached(plugin, who, int(time.time()) // PERIOD * PERIOD)

    def _sign(self, plugin: str, who: tuple[str, str, tuple[str, ...]] | None, issued: int) -> str:
        claims = {
            "iss": self._issuer,
            "aud": plugin,
            "sub": "plugbridge",
            "iat": issued,
            "exp": issued + 2 * PERIOD,
        }
        if who:
            claims |= {"tenant": who[0], "sub": who[1], "scope": " ".join(who[2])}
        return jwt.encode(claims, self._key, self._algorithm, {"kid": self.key_set["keys"][0]["kid"]})


def _public_jwk(key: Any, algorithm: str) -> dict[str, Any]:
    """Its id comes from the key, so that bridges which share one agree on it."""
    jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
    id = hashlib.sha256(json.dumps(jwk, sort_keys=True).encode()).hexdigest()[:16]
    return {**jwk, "kid": id, "alg": algorithm, "use": "sig"}
