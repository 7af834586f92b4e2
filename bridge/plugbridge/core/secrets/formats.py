"""What a secret looks like in a text, as RE2 patterns."""

import re
from collections.abc import Collection
from html.entities import codepoint2name

# Tokens that announce themselves, so that hashes and ids pass. Each pattern runs on to the token's end.
TOKENS = {
    "an AWS key id": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "an AWS secret": r"(?i)aws_?secret_?(?:access_?)?key\W{1,5}[A-Za-z0-9/+]{40}",
    "a GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{60,})",
    "a GitLab token": r"\bglpat-[\w.-]{20,}",
    "a Slack token": r"\bxox[abeoprs]-[A-Za-z0-9-]{20,}|hooks\.slack\.com/services/[A-Za-z0-9/]{30,}",
    "a Stripe key": r"\b[sr]k_(?:live|test)_[A-Za-z0-9]{20,}",
    "a Google API key": r"\bAIza[\w-]{35}",
    "a model provider's key": r"\bsk-(?:(?:ant|proj|svcacct|admin|or)-[\w-]{32,}|[A-Za-z0-9]{32,})",
    "a Hugging Face token": r"\bhf_[A-Za-z]{34,}",
    "a package registry's token": r"\bnpm_[A-Za-z0-9]{36,}|\bpypi-AgE[\w-]{50,}",
    "a SendGrid key": r"\bSG\.[\w-]{22}\.[\w-]{43}",
    "a plugbridge token": r"\bplugbridge_[\w-]{43}",
    "a JWT": r"\beyJ[\w-]{10,}\.eyJ[\w.-]{10,}",
}

# A word also starts after an escape, such as \n, %3D or a terminal's colour.
_WORD_START = r"(?:\b|\\[nrt]|\\u00[0-9a-fA-F]{2}|%[0-9a-fA-F]{2}|\[[0-9;]*m)"
_WORD = re.compile("[A-Za-z]{1,15}|[0-9]{1,15}")
# JSON inside JSON escapes its quotes.
_QUOTE = r"""\\*["']"""
_VALUE = r"""[^\s"'\\]"""
_BASE64 = "[A-Za-z0-9+/=]"
# No word: it has a digit, or is very long.
_OPAQUE = r"(?:[\w.~+/=-]{8,}[0-9]|[\w.~+/=-]*[0-9][\w.~+/=-]{8}|[\w.~+/=-]{32})[\w.~+/=%-]*"
# Not `page_token`, which a model may need, nor a bare `key`.
_NAME = (
    r"(?:passw(?:or)?d|passphrase|secret|(?:api|access|account|secret|subscription)[_-]?key"
    r"|(?:access|api|auth|private|refresh|security|session)[_-]?token)"
)

KEY_BEGINS = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----"
_KEY_LINE = rf"(?:\s|\\+[nr])*(?:{_BASE64}{{16,}}|(?m:{_BASE64}+\r?$)|(?:Proc-Type|DEK-Info): \S+)"
# The text ends within a private key.
UNFINISHED_KEY = rf"{KEY_BEGINS}(?:{_KEY_LINE})*\s*\z"

# In each, the first group is the secret. The rest stays, so that a reader knows what was there.
FORMATS = (
    *(f"({each})" for each in TOKENS.values() if not each.startswith(r"\b")),
    "{}({})".format(
        _WORD_START, "|".join(each.replace(r"\b", "") for each in TOKENS.values() if each.startswith(r"\b"))
    ),
    rf"({KEY_BEGINS}(?s:.*?)-----END [A-Z0-9 ]*-----)",
    rf"({KEY_BEGINS}(?:{_KEY_LINE})+)",
    r""":\\?/\\?/[^\s/:@"]*:([^\s/"\\]+)@""",
    r"(?i)%3A%2F%2F[\w.~-]*%3A((?:[\w.~-]|%[013-9a-f][0-9a-f]|%2[0-9a-e])+)%40",
    rf"""(?i){_NAME}=([^\s"'\\&;,)]+)""",
    rf"(?i){_NAME}(?:=|{_QUOTE}\s*[:=]\s*|: )b?{_QUOTE}({_VALUE}+){_QUOTE}",
    r"""(?i)(?:[?&]|\\u0026|&amp;)(?:token|pwd|sig|[\w-]*signature)=([^\s"'\\&;,)]+)""",
    rf"(?i)(?:[?&](?:key|auth)=|\bbearer +)({_OPAQUE})",
    rf"(?i)(?:{_NAME}|authorization)(?:{_QUOTE})?: *(?:{_QUOTE})?({_OPAQUE})",
    r"""(?i)authorization[\\"']*[:=,][\s\\"'\[]*(?:b')?(?:bearer|basic|token|apikey) +([\w.~+/=%-]{4,})""",
)


def patterns_for(values: Collection[str]) -> list[str]:
    """Patterns like FORMATS, which find these values however they are escaped."""
    # Where one value begins with another, the longer must be tried first.
    ordered = sorted(values, key=lambda value: (-len(value), value))
    # A password that is a word or a number must not be found inside a longer one.
    words = [value for value in ordered if _WORD.fullmatch(value)]
    others = ["".join(map(_spellings, value)) for value in ordered if value not in words]
    patterns = []
    if words:
        patterns.append(rf"{_WORD_START}({'|'.join(words)})\b")
    if others:
        patterns.append(f"({'|'.join(others)})")
    return patterns


def _spellings(character: str) -> str:
    """As itself, and as a URL, JSON, HTML or a language's `repr` writes it, also twice over."""
    if character.isascii() and character.isalnum():
        return character
    code, utf8 = ord(character), character.encode(errors="replace")
    utf16 = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        "".join(rf"\\+x{byte:02x}" for byte in utf8),
        "".join(rf"\\+u{unit}" for unit in utf16),
        rf"\\+x{code:02x}|&#0*{code};|&#x0*{code:x};",
    ]
    if code in codepoint2name:
        escapes.append(f"&{codepoint2name[code]};")
    if character in " \t":
        escapes.append(r"\+|\\+t")
    return rf"(?:\\*\x{{{code:x}}}|(?i:{'|'.join(escapes)}))"
