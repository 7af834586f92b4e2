"""The recipes in the manual, with tokens shaped as each provider's documentation describes them."""

import json
import re
import time

import jwt
import pytest

from harness import MODERN, ROOT
from harness.bridge import bearer, plugin, token
from harness.docs import sections
from harness.issuer import Issuer
from harness.rpc import HttpClient
from plugbridge.config import ConfigError, load

URL = "https://mcp.example.com/mcp"
BASE = (
    plugin("good", settings='tools.text.scopes = ["notes"]')
    + f'[http]\npublic_url = "{URL}"\n'
    + token("ada-s3cret")
    + token("narrow-s3cret", scopes=["notes", "use"])
)
TENANT, API, CLIENT = (f"{digit * 8}-1111-2222-3333-444455556666" for digit in "abc")
VARIABLES = {
    "ENTRA_TENANT_ID": TENANT,
    "ENTRA_CLIENT_ID": API,
    "OKTA_SERVER_ID": "aus1",
    "COGNITO_POOL_ID": "us-east-1_Pool",
    "COGNITO_CLIENT_ID": "app1",
}
INVALID, TOO_FEW = (401, "invalid_token"), (403, "insufficient_scope")

ENTRA = {"iss": f"https://login.microsoftonline.com/{TENANT}/v2.0", "aud": API, "tid": TENANT, "ver": "2.0"}
AUTH0 = {"iss": "https://example.us.auth0.com/", "aud": [URL, "https://example.us.auth0.com/userinfo"]}
OKTA = {"iss": "https://example.okta.com/oauth2/aus1", "aud": URL, "ver": 1}
KEYCLOAK = {"iss": "https://keycloak.example.com/realms/acme", "aud": [URL, "account"], "azp": "editor"}
COGNITO = {"iss": "https://cognito-idp.us-east-1.amazonaws.com/us-east-1_Pool", "token_use": "access"}
# For each heading: the scopes to advertise, then each token with the scopes that it grants, or its refusal.
PROVIDERS = {
    "Entra ID": (
        [f"{URL}/mcp", f"{URL}/notes"],
        [
            ({**ENTRA, "azp": CLIENT, "scp": "mcp notes"}, ["mcp", "notes"]),
            ({**ENTRA, "azp": CLIENT, "scp": "mcp", "roles": [f"{URL}/notes"]}, ["mcp", "notes"]),
            ({**ENTRA, "azp": CLIENT, "roles": [f"{URL}/mcp"]}, ["mcp"]),
            ({**ENTRA, "azp": CLIENT}, TOO_FEW),
            ({**ENTRA, "azp": CLIENT, "scp": "mcp", "aud": CLIENT}, INVALID),
            # An ID token, which has the same audience and the user's roles.
            ({**ENTRA, "roles": [f"{URL}/mcp"]}, INVALID),
        ],
    ),
    "Auth0": (
        ["mcp", "notes"],
        [
            ({**AUTH0, "scope": "openid mcp", "permissions": ["mcp", "notes"]}, ["mcp", "notes", "openid"]),
            ({**AUTH0, "aud": URL, "sub": "app1@clients", "permissions": ["mcp"]}, ["mcp"]),
            ({**AUTH0, "scope": "openid", "permissions": []}, TOO_FEW),
            ({**AUTH0, "permissions": {"mcp": True}}, TOO_FEW),
            ({**AUTH0, "permissions": [["mcp"], 1, None, "mcp notes"]}, TOO_FEW),
            ({**AUTH0, "aud": "app1", "nonce": "n"}, INVALID),
        ],
    ),
    "Okta": (
        ["mcp", "notes"],
        [
            ({**OKTA, "cid": "0oa1", "uid": "00u1", "scp": ["mcp", "notes"]}, ["mcp", "notes"]),
            ({**OKTA, "cid": "0oa1", "scp": ["openid"]}, TOO_FEW),
            ({**OKTA, "cid": "0oa1", "scp": ["mcp"], "aud": "api://default"}, INVALID),
        ],
    ),
    "Keycloak": (
        ["mcp", "notes"],
        [
            ({**KEYCLOAK, "typ": "Bearer", "scope": "email mcp", "nonce": "n"}, ["email", "mcp"]),
            ({**KEYCLOAK, "typ": "Bearer", "scope": "email mcp", "aud": "account"}, INVALID),
            ({**KEYCLOAK, "typ": "ID"}, INVALID),
        ],
    ),
    "Cognito": (
        [f"{URL}/mcp", f"{URL}/notes"],
        [
            ({**COGNITO, "client_id": "app1", "scope": f"{URL}/mcp {URL}/notes"}, ["mcp", "notes"]),
            ({**COGNITO, "client_id": "app1", "scope": f"{URL}/mcp", "aud": URL}, ["mcp"]),
            ({**COGNITO, "client_id": "app1", "scope": "https://other.example/mcp"}, TOO_FEW),
            ({**COGNITO, "token_use": "id", "aud": "app1"}, INVALID),
            *(
                ({**COGNITO, "client_id": "app1", "scope": f"{URL}/mcp", **fault}, INVALID)
                for fault in (
                    {"client_id": "app12", "aud": "app1"},
                    {"client_id": {"app1": 1}},
                    {"client_id": ["app1", 1]},
                    {"client_id": None},
                    {"iss": "https://other.example"},
                    {"exp": 1},
                )
            ),
        ],
    ),
}


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def bridge(host_for_module):
    bridge = host_for_module(BASE)
    assert outcome(bridge, "ada-s3cret") == ["mcp"]
    return bridge


def configure(bridge, table):
    assert bridge.reload(BASE + table).endswith("INFO reloaded")


def knock(bridge, headers):
    client = HttpClient(bridge.url, MODERN, headers=headers)
    return client.exchange("POST", client.message("tools/list")).getresponse()


def outcome(bridge, credential):
    """The scopes that a plugin sees, or the status and the error."""
    response = knock(bridge, bearer(credential))
    if response.status != 200:
        return response.status, json.load(response)["error"]
    return bridge.client(MODERN, bearer(credential)).call("good__whoami").value()["scopes"]


def advertised(bridge):
    """The scopes in the metadata, which must be those in the challenge. None if neither has any."""
    metadata = json.loads(bridge.get("/.well-known/oauth-protected-resource/mcp")[1])
    challenge = re.search('scope="(.*?)"', knock(bridge, {}).getheader("WWW-Authenticate"))
    assert metadata.get("scopes_supported") == (challenge and challenge[1].split(" "))
    return metadata.get("scopes_supported")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_recipe_admits_its_providers_access_tokens_and_no_others(bridge, issuer, provider, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    text = dict(sections(ROOT / "docs/operators/identity-providers.md"))[provider]
    recipe = re.search("```toml\n(.*?)```", text, re.DOTALL)[1]
    configure(bridge, re.sub("jwks_url.*", re.search("jwks_url.*", issuer.config)[0], recipe))
    scopes, cases = PROVIDERS[provider]
    assert advertised(bridge) == scopes
    for claims, expected in cases:
        claims = {"sub": "grace", "exp": time.time() + 600, **claims}
        signed = jwt.encode(claims, issuer.key, "ES256", {"kid": issuer.key_id})
        assert outcome(bridge, signed) == expected, claims
    with Issuer() as stranger:
        claims = {"sub": "grace", "exp": time.time() + 600, **cases[0][0]}
        assert outcome(bridge, jwt.encode(claims, stranger.key, "ES256", {"kid": issuer.key_id})) == INVALID
    assert outcome(bridge, "ada-s3cret") == ["mcp"]


def test_by_default_scope_wins_over_scp_and_roles_grant_nothing(bridge, issuer):
    configure(bridge, issuer.config)
    assert outcome(bridge, issuer.sign(scp=["notes"], roles=["notes"])) == ["mcp"]


def test_required_scope_applies_to_jwts_and_not_to_static_tokens(bridge, issuer):
    configure(bridge, issuer.config + 'required_scope = "use"')
    assert advertised(bridge) == ["use", "notes"]
    assert outcome(bridge, issuer.sign(scope="use")) == ["use"]
    assert outcome(bridge, issuer.sign(scope="mcp")) == TOO_FEW
    assert outcome(bridge, "ada-s3cret") == ["mcp"]
    assert outcome(bridge, "narrow-s3cret") == TOO_FEW


def test_with_no_required_scope_id_tokens_are_still_refused_and_tools_keep_their_scopes(bridge, issuer):
    configure(bridge, issuer.config + 'required_scope = ""')
    assert advertised(bridge) == ["notes"]
    assert outcome(bridge, issuer.sign(scope=None)) == []
    assert "good__text" not in bridge.client(MODERN, bearer(issuer.sign(scope=None))).tools()
    for mark in ({"nonce": "n"}, {"at_hash": "h"}, {"c_hash": "h"}, {"token_use": "id"}, {"typ": "ID"}):
        assert outcome(bridge, issuer.sign(scope=None, **mark)) == INVALID
    assert outcome(bridge, "narrow-s3cret") == TOO_FEW
    bridge.reload(BASE.replace('scopes = ["notes"]', "scopes = []") + issuer.config + 'required_scope = ""')
    assert advertised(bridge) is None


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ('required_scope = "a b"', "one word"),
        ("scope_prefix = 'a\"'", "one word"),
        ("scope_claims = []", "no token has required_scope"),
        ('scope_prefix = "api://x/"\nrequired_scope = "api://x/mcp"', "without the prefix"),
    ],
)
def test_settings_that_could_admit_nobody_are_refused(issuer, tmp_path, keys, problem):
    (tmp_path / "plugbridge.toml").write_text(BASE + issuer.config + keys)
    with pytest.raises(ConfigError, match=problem):
        load([str(tmp_path / "plugbridge.toml")])
