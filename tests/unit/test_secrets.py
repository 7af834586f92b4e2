"""What the filter takes out of a text, and what it leaves."""

import asyncio
import base64
import html
import json
import os
import time
from urllib.parse import quote, quote_plus

import pytest

from plugbridge.core import secrets
from plugbridge.core.secrets import LineFilter, hiding, new_token, redact
from plugbridge.core.secrets.values import secrets_in
from plugbridge.plugins.runners.output import READ_SIZE, Output

AWKWARD = "p@ss w/ö\"r'd\\&<1😀"
KEY_LINES = [base64.b64encode(bytes(range(n, n + 48))).decode() for n in range(5)]
KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "AQ==", "-----END PRIVATE KEY-----"])
GITHUB = "ghp_" + "a1" * 18


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("no route to postgresql://app:{}@db:5432/crm", "pw"),
        ("redis://:{}@cache", "a@b"),
        ("next=postgres%3A%2F%2Fapp%3A{}%40db", "hunter2"),
        ("GET https://api.test/v1?q=1&api_key={}&page=2 gave 401", "abc"),
        ("https://api.test/?key={}", "k3y0123456789"),
        ("https://s3.test/f?X-Amz-Signature={}", "0f0f"),
        ("host=db password={} user=app", "hunter2"),
        ("Server=db;Password={};", "hunter2"),
        ('{{"client_secret": "{}", "id": 1}}', "hunter2"),
        ('"{{\\"password\\":\\"{}\\"}}"', "hunter2"),
        ("{{'Authorization': 'Basic {}'}}", "YTpi"),
        ("Authorization: Bearer {}", "opaque"),
        ("map[Authorization:[Bearer {}]]", "opaque"),
        ("X-Api-Key: {}", "k3y0123456789"),
        ("bad token {}.", GITHUB),
        ("token%3D{}", GITHUB),
        pytest.param("line\\n{}", new_token(), id="the bridge's own token"),
        ("\x1b[31m{}\x1b[0m", GITHUB),
        ("cannot read {}: bad padding", KEY),
        ("cannot read {}... and so on", KEY[:120]),
        ("\ud800 é {}", GITHUB),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_known_format_goes_and_the_rest_stays(form, secret):
    assert redact(form.format(secret)) == form.format("[redacted]")
    assert redact(form.format("[redacted]")) == form.format("[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        "password: must have 8 characters",
        '{"password": "too short", "api_key": "required"}',
        "Client(api_key=None)",
        "Unexpected token: '}'",
        "https://api.test/v1?page_token=CiAKGjBpNDd2&key=title",
        "Send a Bearer token in the Authorization header",
        "expected -----BEGIN PRIVATE KEY----- at the start of the file",
        "commit 3bf2f21c9a0d4e5f6a7b8c9d0e1f2a3b4c5d6e7f of ssh://git@host:22/repo",
    ],
)
def test_an_ordinary_message_is_unchanged(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DB", "postgresql://app:swordfish@db/crm", "swordfish"),
        ("DB", "postgresql://app:sw%40rd%2Ffish@db/crm", "sw@rd/fish"),
        ("DB", "app:swordfish@tcp(db:3306)/crm", "swordfish"),
        ("DB", "host=db password='sword fish' user=app", "sword fish"),
        ("DB", "Server=db;Pwd=swordfish;", "swordfish"),
        ("NODES", "redis://:first-one@a,redis://:second-one@b", "first-one"),
        ("HTTPS_PROXY", "http://ann:swordfish@proxy:3128", base64.b64encode(b"ann:swordfish").decode()),
        ("HOOK", "https://hooks.test/x/9f8e7d6c5b4a39281706", "9f8e7d6c5b4a39281706"),
        ("SENTRY", "https://9f8e7d6c5b4a39281706@sentry.test/1", "9f8e7d6c5b4a39281706"),
        ("API", "https://api.test/?apikey=swordfish", "swordfish"),
        ("PGPASSWORD", "correct horse", "correct horse"),
        ("dbPassword", "12345678", "12345678"),
        ("DB_PASSWORD", "/like-a-path", "/like-a-path"),
        ("DB_PASSWORD", "--like-a-flag", "--like-a-flag"),
        ("DB_PASSWORD", "like://a-url", "like://a-url"),
        ("DB_PASSWORD", "[20240101]", "[20240101]"),
        ("DB_PASSWORD_PROD", "sunny-1!", "sunny-1!"),
        ("STRIPE_KEY", "abcdefghijklmnop", "abcdefghijklmnop"),
        ("THING", "Tr0ub4dor&3", "Tr0ub4dor&3"),
        (
            "AWS_SECRET",
            "/JalrXUtnFEMI/K7MDENG/bPx3fiCYEXAMPLEKEY",
            "/JalrXUtnFEMI/K7MDENG/bPx3fiCYEXAMPLEKEY",
        ),
        ("X-Upstream", "Bearer swordfish", "swordfish"),
        ("Authorization", "Basic " + base64.b64encode(b"ann:swordfish").decode(), "swordfish"),
        ("Cookie", "theme=dark; session=abc123def456", "abc123def456"),
        ("ACCOUNT", json.dumps({"type": "service", "private_key": KEY}), KEY_LINES[2]),
        ("command", json.dumps(["server", "--token", "swordfish"]), "swordfish"),
        ("command", json.dumps(["docker", "--env=DB_PASSWORD=swordfish"]), "swordfish"),
        ("command", json.dumps(["proxy", "--header", "Authorization: Bearer swordfish"]), "swordfish"),
        ("command", json.dumps(["sh", "-c", "server --api-key swordfish -v"]), "swordfish"),
    ],
    ids=lambda text: text[:30],
)
def test_the_secret_part_of_a_setting_goes_wherever_it_stands(name, value, secret):
    with hiding([(name, value)]):
        assert redact(f"refused ({secret}) for app") == "refused ([redacted]) for app"


@pytest.mark.parametrize(
    "setting",
    [
        "DEBUG=1",
        "STAGE=production",
        "PWD=/home/ann/project",
        "DATA=/tmp/run-a1b2c3d4/x",
        "TOKEN_FILE=secrets/a1b2c3d4.txt",
        "PLUGBRIDGE_ADDRESS=unix:/tmp/plugbridge-sock-a1b2c3d4/plugin.sock",
        "DB_HOST=ep-a1b2c3d4.eu-central-1.example.com",
        "TOKEN_URL=https://login.example.com/oauth2/v2/token",
        "DB=postgres://postgres:postgres@localhost/app",
        "DB=sqlite:////tmp/run-a1b2c3d4/x.db",
        "MODEL=claude-3-5-sonnet-20241022",
        "TOKENIZER=cl100k_base",
        "MAX_TOKENS=100000",
        "SORT_KEY=created_at",
        "AUTH_MODE=oauth2",
        "PASSWORD=x",
        "PASSWORD_HASHER=bcrypt",
        "PASSWORD_FILE=/run/secrets/db",
        'command=["npx", "server@1.2.3", "--dir=/tmp/a1b2c3d4", "--use-token", "--verbose"]',
    ],
)
def test_an_ordinary_setting_holds_no_secret(setting):
    assert secrets_in(*setting.split("=", 1)) == set()


@pytest.mark.parametrize(
    "write",
    [
        str,
        quote,
        quote_plus,
        lambda text: quote(quote(text, safe="")),
        lambda text: quote(text).lower(),
        html.escape,
        lambda text: repr(text)[1:-1],
        lambda text: repr(text.encode())[2:-1],
        lambda text: json.dumps(text)[1:-1],
        lambda text: json.dumps(json.dumps(text))[3:-3],
    ],
)
def test_a_value_goes_however_it_is_escaped(write):
    with hiding([("PASSWORD", AWKWARD)]):
        assert redact(f"bad: {write(AWKWARD)}.") == "bad: [redacted]."


def test_a_password_that_is_a_word_is_not_found_inside_another():
    with hiding([("PASSWORD", "reader")]):
        assert redact("reader, proofreader") == "[redacted], proofreader"


@pytest.mark.parametrize("secret", ["n0t-in-4ny-format", os.urandom(2000).hex()], ids=["short", "long"])
def test_a_cut_shows_no_part_of_a_secret(secret):
    with hiding([("TOKEN", secret)]):
        assert redact(f"is {secret} and more", 10) == "is [redacted]"


def test_a_secret_outlasts_its_process_but_not_for_ever():
    with hiding([("TOKEN", "the-old-one")]):
        pass
    with hiding([("TOKEN", "the-new-one")]):
        assert redact("the-old-one") == "[redacted]"
        for number in range(secrets.KEPT_ENDED + 1):
            with hiding([("RUN", str(number))]):
                pass
        assert redact("the-old-one, the-new-one") == "the-old-one, [redacted]"


def test_an_unknown_key_that_is_printed_a_line_at_a_time_is_hidden():
    lines = LineFilter()
    shown = [lines.redact(line) for line in [*KEY.split("\n"), "done"]]
    assert shown == ["-----BEGIN PRIVATE KEY-----", *["[redacted]"] * 7, "done"]


@pytest.mark.anyio
@pytest.mark.parametrize("before", [READ_SIZE - 8, READ_SIZE - secrets.MARGIN - 8])
async def test_a_line_that_is_logged_in_pieces_is_not_cut_in_a_secret(before, tmp_path):
    (tmp_path / "out").write_text("." * before + GITHUB + "." * 3000 + "\n")
    output, lines = Output("p", os.open(tmp_path / "out", os.O_RDONLY)), []
    output.watchers.append(lines.extend)
    output._read()
    output.close()
    await asyncio.sleep(0)
    assert "".join(lines) == "." * before + "[redacted]" + "." * 3000


@pytest.mark.parametrize(
    "unit", ["password=a ", "://a:", "-----BEGIN PRIVATE KEY-----", "\\", "é", "Bearer a1"]
)
def test_a_huge_text_takes_little_time(unit):
    text = unit * (8_000_000 // len(unit))
    began = time.process_time()
    assert "password=a" not in redact(text, 128 * 1024)
    assert time.process_time() - began < 1
