"""`plugbridge pack`."""

import logging
import os
import shlex
import signal
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import uvloop

from plugbridge.config.assignments import settings_from
from plugbridge.packages.checks import check_package
from plugbridge.packages.format import FILE_NAME, BadPackage, Package, encode
from plugbridge.telemetry import log
from plugbridge_kit._common.logfmt import one_line

from .building import build_all
from .contents import Contents
from .errors import CannotPack
from .manifest import manifest_for
from .recipe import read_recipe
from .zipping import hash_of, write_zip

# Beyond this many files, each folder at the top takes one line, as node_modules should.
MAX_LISTED = 100


def pack(folder: Path, assignments: Sequence[str]) -> None:
    project = Path(os.path.realpath(folder))
    recipe, settings = read_recipe(project), settings_from(assignments)
    log.log.disabled = log.output.disabled = log.log.level > logging.INFO  # It says itself what went wrong.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # Both then clean up.
    try:
        with tempfile.TemporaryDirectory(prefix="plugbridge-pack-") as made:
            contents = Contents(project, Path(made))
            builds = build_all(recipe, contents)
            for name, what in sorted(contents.left_out.items()):
                click.echo(one_line(f"Left out {name}, which is {what}."), err=True)
            package = uvloop.run(manifest_for(recipe, builds, contents, settings))
            check_package(package, contents.folder)  # Its name is about to be a file's.
            contents.write(FILE_NAME, encode(package))
            file = folder / f"{package.name}-{package.version}.zip"
            listing, earlier = list(_listing(package, contents)), hash_of(file) if file.is_file() else ""
            sha256 = write_zip(contents.folder, contents.names, file.absolute())
    except BadPackage as problem:
        raise CannotPack(f"The package {problem}") from None
    except OSError as error:
        raise CannotPack(str(error)) from None
    if earlier and earlier != sha256:
        click.echo(
            f"Warning: it replaces another {file.name}. If anyone has added that, raise the version.",
            err=True,
        )
    print(*listing, sep="\n")
    print(f"\nWrote {file}, of {file.stat().st_size:,} bytes.\nsha256 {sha256}\n\nTo install it:\n")
    print(f"    plugbridge add {shlex.quote(str(file))} --sha256 {sha256}")


def _listing(package: Package, contents: Contents) -> Iterator[str]:
    offer = package.catalog
    yield f"{package.name} {package.version}, for {', '.join(package.builds)}"
    yield (f"Tools: {len(offer.tools)}. Prompts: {len(offer.prompts)}. Resources: {len(offer.resources)}.\n")
    sizes, counts = Counter[str](), Counter[str]()
    for name in contents.names:
        top, slash, _ = name.partition("/")
        line = top + slash if len(contents.names) > MAX_LISTED else name
        sizes[line] += (contents.folder / name).stat().st_size
        counts[line] += 1
    for line, size in sorted(sizes.items()):
        yield (f"{size:>13,}  {line}" + (f" ({counts[line]:,} files)" if line.endswith("/") else ""))
