"""`plugbridge token new`."""

import datetime
import hashlib
import json
import re
import secrets
from collections.abc import Sequence

import click

from plugbridge.config import parse_duration
from plugbridge.config.access import BASE_SCOPE, METRICS_SCOPE, SCOPE
from plugbridge.config.toolsets import TOOLSET_NAME, TOOLSET_NAME_RULE

# Lets a scanner for leaked secrets recognise one.
PREFIX = "plugbridge_"


def new_token(
    user: str, tenant: str, scopes: Sequence[str], toolsets: Sequence[str], expires: str | None
) -> None:
    for option, name in (("--user", user), ("--tenant", tenant)):
        if not name or not name.isprintable():
            raise click.UsageError(f"{option} must be some printable text.")
    if not all(re.fullmatch(SCOPE, scope) for scope in scopes):
        raise click.UsageError("A scope is one word of ASCII; repeat --scope to give several.")
    if not all(re.fullmatch(TOOLSET_NAME, toolset) for toolset in toolsets):
        raise click.UsageError(f"--toolset: {TOOLSET_NAME_RULE}; repeat the option to give several.")
    token = PREFIX + secrets.token_urlsafe(32)
    # A monitor only reads, so its token cannot call tools.
    base = [] if set(scopes) == {METRICS_SCOPE} else [BASE_SCOPE]
    fields = {
        "sha256": hashlib.sha256(token.encode()).hexdigest(),
        "user": user,
        "tenant": tenant,
        "scopes": list(dict.fromkeys([*base, *scopes])),
    }
    if toolsets:
        fields["toolsets"] = list(dict.fromkeys(toolsets))
    lines = [
        "[[auth.tokens]]",
        *(f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in fields.items()),
    ]
    if expires is not None:
        try:
            end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=parse_duration(expires))
        except ValueError as error:
            raise click.UsageError(f"--expires: {error}") from None
        lines.append(f"expires = {end:%Y-%m-%dT%H:%M:%SZ}")
    click.echo(f"The token, which is stored nowhere:\n\n    {token}\n", err=True)
    click.echo("Add this entry to plugbridge.toml, and send the bridge SIGHUP:", err=True)
    print("", *lines, sep="\n")
