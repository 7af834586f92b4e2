"""Picks the secrets out of a process's settings. An ordinary value, such as `production`, is none."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from urllib.parse import unquote

# A shorter value would turn up in messages by chance. In a URL or after its name, a format still finds it.
MIN_LENGTH = 6
# A longer secret is looked for in pieces, so that a text which is cut inside it shows none of it.
MAX_LENGTH = 96
# A shorter mix of letters and digits is more likely a name, such as "k8s-e2e".
_MIN_RANDOM_LENGTH = 10

# These three are matched against a name's words in lower case, joined by "_".
_NAMES_A_PASSWORD = re.compile(r"(passw(or)?d|passphrase)$")
_NAMES_A_SECRET = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie"
    r"|(api|access|account|private|secret|signing|encryption|license)_?key|(^|_)(pass|pwd?|pat|pin))(_\d+)?$"
)
_HINTS_AT_A_SECRET = re.compile(r"secret|passw|credential|(^|_)(tokens?|keys?|auth|salt|sig|session)(_|$)")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")

# What stands in for a password during development, or says that there is none.
_PLACEHOLDER = re.compile(
    r"(?i)password|secret|postgres|default|example|enabled|disabled|required|optional|unused"
    r"|production|development|staging|testing|localhost"
)
_PATH = re.compile(r"(unix:|file:|~|\.\.?)?/[\w./~ @+:-]*|[\w./-]+/[\w.-]+\.[a-z]{1,8}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{32,}=*")
_HOST = re.compile(r"([\w.+-]+@)?[a-z0-9.-]+\.[a-z]{2,}(:\d+)?|[\w.-]+:\d+")
_DIGITS_AMID_LETTERS = re.compile(r"(?<=[A-Za-z])[0-9]+(?=[A-Za-z])")
_LONG_RUN = re.compile(r"(?=[A-Za-z]*[0-9])[A-Za-z0-9]{20}|[A-Za-z]{32}")
_NO_WORDS = re.compile(r"[A-Za-z]{16}|[A-Za-z][0-9]|[0-9][A-Za-z]|[0-9]{8}|^(?=.*[0-9]).{16}")

_URL = re.compile(r"://(?:(?P<login>\S*)@)?[^\s/?@]+(?P<rest>\S*)")
_BETWEEN_URLS = re.compile(r"[,;](?=[\w+]+://)")
# As in Go's DSN for MySQL.
_LOGIN = re.compile(r"[\w.-]+:(?P<password>\S+)@[\w(/]")
_SCHEME = re.compile(r"(?i)(?P<scheme>bearer|basic|token|apikey) +(?P<token>\S+)")
# In a query, a connection string, a cookie or a command line.
_NAMED = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+(?==|: )|--[\w-]+)(=|:? +)(?P<value>"[^"]*"|'[^']*'|[^\s&;-][^\s&;]*)"""
)
# A whole argument: --token=x, TOKEN=x or X-Api-Key: x
_ARGUMENT = re.compile(r"(?P<name>[\w.-]+)(=|:(?!//) *)(?P<value>[^;&]+)")
# As deep as --env=TOKEN=x.
_MAX_NESTING = 2


def secrets_in(name: str, value: str) -> set[str]:
    """The texts to hide, given a variable, a header or the like. JSON and URLs are looked into."""
    # Each line stands alone, since a plugin may print a key line by line.
    lines = {line.strip() for secret in _find(name, value) for line in re.split(r"[\r\n]|\\n", secret)}
    return {
        piece
        for line in lines
        if len(line) >= MIN_LENGTH and not _PLACEHOLDER.fullmatch(line) and not line.startswith("-----")
        for piece in _pieces(line.encode(errors="replace").decode())
    }


def _pieces(secret: str) -> list[str]:
    """Of equal length, so that none is short enough to guess."""
    count = -(-len(secret) // MAX_LENGTH)
    return [secret[len(secret) * n // count : len(secret) * (n + 1) // count] for n in range(count)]


def _find(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _find(key, item)
    elif isinstance(value, list):
        # In a command line, a flag names the argument after it.
        for before, item in pairwise(["", *value]):
            is_flag = isinstance(before, str) and before.startswith("-") and "=" not in before
            yield from _find(before if is_flag else name, item)
    elif isinstance(value, str):
        # A password may look like anything: a path, a URL or JSON.
        if _NAMES_A_PASSWORD.search(_words(name)) and not name.startswith("-"):
            yield value
        try:
            parsed = json.loads(value) if value.lstrip().startswith(("{", "[")) else None
        except (ValueError, RecursionError):
            parsed = None
        yield from _in_text(name, value.strip()) if parsed is None else _find(name, parsed)


def _in_text(name: str, text: str, depth: int = 0) -> Iterator[str]:
    if text.startswith("-----BEGIN") and "PRIVATE KEY" in text:
        yield text
    elif scheme := _SCHEME.fullmatch(text):
        yield scheme["token"]
        if scheme["scheme"].lower() == "basic":
            with suppress(ValueError):
                yield base64.b64decode(scheme["token"]).decode().partition(":")[2]
    else:
        yield from _parts(text, depth)
        if _is_secret(name, text):
            yield text
            yield text.partition(":")[2]  # The password of "user:password".


def _parts(text: str, depth: int) -> Iterator[str]:
    for url in _URL.finditer(_BETWEEN_URLS.sub(" ", text)):
        user, _, password = (url["login"] or "").partition(":")
        if password and password != user:
            yield from (password, unquote(password))
            yield base64.b64encode(unquote(url["login"]).encode(errors="replace")).decode()
        # A token may stand in place of the user, or in the path, as a webhook's does.
        yield from filter(_is_random, [user, *re.split("[/?&=#]", url["rest"])])
    if "://" not in text and (login := _LOGIN.match(text)):
        yield login["password"]
    for pair in _NAMED.finditer(text):
        value = pair["value"].strip("\"'")
        if _is_secret(pair["name"], value):
            yield from (value, unquote(value))
    if depth < _MAX_NESTING and (argument := _ARGUMENT.fullmatch(text)):
        yield from _in_text(argument["name"], argument["value"], depth + 1)


def _is_secret(name: str, value: str) -> bool:
    if "://" in value or value.startswith("--"):
        return False
    # Base64 may begin with a slash too.
    if _PATH.fullmatch(value) and not (_BASE64.fullmatch(value) and _is_random(value)):
        return False
    words = _words(name)
    if _NAMES_A_SECRET.search(words):
        return True
    # As in DB_PASSWORD_PROD. A plain word or number is more likely a setting, as in PASSWORD_POLICY.
    if "passw" in words and not (value.isalpha() or value.isdigit() or _HOST.fullmatch(value)):
        return True
    if len(value) < _MIN_RANDOM_LENGTH or _HOST.fullmatch(value) or len(value.split()) > 1:
        return False
    return _is_random(value) or bool(_HINTS_AT_A_SECRET.search(words) and _NO_WORDS.search(value))


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def _is_random(value: str) -> bool:
    """Letters and digits take turns in it, or run on, as they do in no word."""
    return len(value) >= _MIN_RANDOM_LENGTH and (
        len(_DIGITS_AMID_LETTERS.findall(value)) > 1 or bool(_LONG_RUN.search(value))
    )
