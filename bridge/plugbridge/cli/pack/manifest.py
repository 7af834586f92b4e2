"""Makes a package's manifest from its recipe, and from what the plugin says of itself."""

import json
import re
from collections.abc import Iterator

import click
from msgspec.structs import replace

from plugbridge.config.plugin_settings import SettingsTable
from plugbridge.core.manifest import Manifest
from plugbridge.packages.format import (
    FORMAT_VERSION,
    AskedSandbox,
    Build,
    NeededCredential,
    Package,
    encode,
)
from plugbridge.packages.offer import Offer, changed_fields, offer_of
from plugbridge.plugins.settings.secrets import secret_values
from plugbridge.plugins.settings.values import leaves
from plugbridge.scaffold import RECIPE
from plugbridge.schemas.settings import settings_schema
from plugbridge_kit._common.logfmt import one_line

from .contents import Contents
from .describing import authors_credentials, describe
from .errors import CannotPack
from .recipe import Recipe

# A shorter value, such as 10, would be found by chance.
MIN_SOUGHT = 4


async def manifest_for(
    recipe: Recipe, builds: dict[str, Build], contents: Contents, settings: SettingsTable
) -> Package:
    """Raises BadPackage."""
    asked = recipe.sandbox
    draft = Package(
        format=FORMAT_VERSION,
        name=recipe.name or "draft",
        version=recipe.version or "0",
        description=recipe.description,
        protocol="mcp" if recipe.is_mcp else "grpc",
        builds=builds,
        settings=recipe.settings,
        credentials=tuple(NeededCredential(name=n, variable=v) for n, v in recipe.credentials.items()),
        sandbox=AskedSandbox(read=asked.read, write=asked.write, network=asked.network),
        catalog=Offer(),
    )
    if not recipe.is_mcp:
        draft = _open_to_any_setting(draft)
    manifest, left_out = await describe(draft, contents.folder, settings)
    again, _ = await describe(draft, contents.folder, settings)
    if differences := list(_differences(manifest, again)):
        raise CannotPack(
            "The plugin describes itself differently at each start, so a bridge would withhold these:",
            *(f"  {each}" for each in differences),
            "Keep times, paths, random values and the order of sets out of its descriptions and schemas.",
        )
    for each in left_out:
        _warn(f"the {each.kind} {each.name} is left out: {each.reason}")
    if manifest.is_empty:
        raise CannotPack("The plugin offers nothing. If that depends on its settings, give them with --set.")
    package = replace(
        draft,
        name=recipe.name or _said("name", re.sub(r"[^A-Za-z0-9._]+", "-", manifest.name).strip("-._")),
        version=recipe.version or _said("version", manifest.version),
        catalog=offer_of(manifest),
    )
    if not recipe.is_mcp:
        schema = json.loads(manifest.settings_schema_json or "null")
        needed = tuple(NeededCredential(name=name) for name in sorted(manifest.credential_names))
        package = replace(package, settings=schema, credentials=needed)
    _check_no_value_is_kept(package, draft, contents, settings)
    return package


def _open_to_any_setting(draft: Package) -> Package:
    """Until the plugin has said which settings it has, those that the recipe uses are taken on trust."""
    names = re.findall(r"\$\{settings\.([^{}]*)\}", encode(draft).decode())
    return replace(draft, settings={"type": "object", "properties": {name: {} for name in names}})


def _said(key: str, text: str) -> str:
    if not text:
        raise CannotPack(
            f'The plugin gives no {key}; set one in its code, or write {key} = "..." in {RECIPE}'
        )
    return text


def _differences(first: Manifest, second: Manifest) -> Iterator[str]:
    one, other = offer_of(first), offer_of(second)
    for kind in ("instructions", "tool", "prompt", "resource"):
        ours, theirs = one.entries(kind), other.entries(kind)
        for name in sorted(ours.keys() | theirs.keys()):
            if fields := changed_fields(ours.get(name, {}), theirs.get(name, {})):
                yield f"{kind} {name}: {', '.join(fields)}"
    for field in ("name", "version", "settings_schema_json"):
        if getattr(first, field) != getattr(second, field):
            yield f"its {field.removesuffix('_schema_json')}"


def _check_no_value_is_kept(
    package: Package, draft: Package, contents: Contents, settings: SettingsTable
) -> None:
    """A value that the files or the recipe have too, such as one of an enum, is the author's own word."""
    secrets = secret_values(settings, settings_schema(json.dumps(package.settings or {"type": "object"})))
    given = {f"--set {'.'.join(path)}": str(value) for path, value in leaves(settings.values)}
    credentials = authors_credentials(draft)
    for source, value in (given | credentials).items():
        if len(value) < MIN_SOUGHT:
            continue
        as_json = json.dumps(value, ensure_ascii=False)[1:-1].encode()
        files = [
            each for each in sorted(contents.names) if value.encode() in (contents.folder / each).read_bytes()
        ]
        is_secret = value in secrets or source in credentials
        if is_secret and files:
            raise CannotPack(
                f"{files[0]} holds the value of {source}, which is a secret; remove it from there"
            )
        is_own = not is_secret and (files or as_json in encode(draft))
        if as_json in encode(package) and not is_own:
            raise CannotPack(
                f"The plugin puts the value of {source} in its descriptions or schemas, which would be "
                "packed, and would differ for each operator; keep it out of them"
            )


def _warn(text: str) -> None:
    click.echo(one_line(f"Warning: {text}"), err=True)
