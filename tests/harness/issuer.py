"""An identity provider that signs whatever a test asks for, and publishes its keys."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

ISSUER, AUDIENCE = "https://issuer.example", "https://mcp.example/mcp"


class Issuer:
    def __init__(self):
        self.fetches = 0
        self.rotate("first")
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.fetches += 1
                public = jwt.algorithms.ECAlgorithm.to_jwk(issuer.key.public_key(), as_dict=True)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"keys": [{**public, "kid": issuer.key_id}]}).encode())

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        self.config = (
            f'[auth.jwt]\nissuer = "{ISSUER}"\naudience = "{AUDIENCE}"\ntenant_claim = "org"\n'
            f'jwks_url = "http://127.0.0.1:{self._server.server_port}/keys"\n'
        )

    def rotate(self, key_id):
        self.key, self.key_id = ec.generate_private_key(ec.SECP256R1()), key_id

    def sign(self, key=..., algorithm="ES256", key_id=None, **changes):
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "grace", "org": "acme", "scope": "mcp"}
        claims = {k: v for k, v in {**claims, "exp": time.time() + 600, **changes}.items() if v is not None}
        return jwt.encode(claims, self.key if key is ... else key, algorithm, {"kid": key_id or self.key_id})

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
