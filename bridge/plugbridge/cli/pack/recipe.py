"""plugbridge-package.toml, in which an author says what to build and what to put in a package."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct
from msgspec.structs import replace

from plugbridge.config.entry import ConfigError, Entry, literal
from plugbridge.config.fields import Hint, VariableName, Whole, matching, not_empty
from plugbridge.config.reader import read, read_table, unknown_key
from plugbridge.config.sources import read_source
from plugbridge.packages import templates
from plugbridge.packages.checks import fetcher_in
from plugbridge.packages.format import BadPackage
from plugbridge.packages.user_config import settings_schema
from plugbridge.scaffold import RECIPE, recipe_for

_WAYS_TO_RUN = "python", "command", "mcp"
_SETTINGS_KEYS = "type", "title", "description", "required", "default", "multiple", "sensitive", "min", "max"
_ANY_RECIPE = (
    'build = "make"          # If it must be built.\n'
    'command = ["./plugin"]  # Or python = "plugin.py", or mcp = ["node", "server.js"].\n'
    'files = ["data/**"]     # Whatever else it needs.\n'
)


def _text(entry: Entry) -> str:
    """As it is written. The author's variables and files must not find their way into a package."""
    value = literal(entry.value) if isinstance(entry.value, str) else entry.value
    text: str = read(str, Entry(value, entry.file, entry.key))
    return text


def _template(entry: Entry) -> str:
    text = _text(entry)
    for name in templates.names_in(text):
        if name not in templates.OWN_NAMES and not name.startswith(templates.SETTING):
            raise entry.error(
                f"has ${{{name}}}, but none of your variables or files is read into a package; write "
                '${settings.NAME} for what the operator gives, ${package} for its folder, or "$${" for "${"'
            )
    return text


def _path(entry: Entry) -> str:
    text = _text(entry)
    if not text or text.startswith(("/", "~")) or ".." in text.split("/"):
        raise entry.error("must be inside the project, and relative to this file's folder", quote=True)
    return text


def _plain(entry: Entry) -> Any:
    if isinstance(entry.value, dict):
        return {name: _plain(each) for name, each in entry.table.items()}
    return [_plain(each) for each in entry.value] if isinstance(entry.value, list) else entry.value


def _settings(entry: Entry) -> dict[str, Any] | None:
    if not isinstance(entry.value, dict):
        raise entry.error("must be a table; write [settings.NAME] for each setting")
    for option in entry.table.values():
        # A bundle's unknown keys are ignored. Here a mistyped `sensitive` would have a secret shown.
        for key in sorted(option.table.keys() - _SETTINGS_KEYS):
            raise option.table[key].error(unknown_key(key, _SETTINGS_KEYS))
    try:
        return settings_schema(_plain(entry))
    except BadPackage as problem:
        raise entry.error(str(problem)) from None


Text = Annotated[str, Whole(_text)]
Template = Annotated[str, Whole(_template)]
InProject = Annotated[str, Whole(_path)]
_COMMAND_FIX = 'write the program and each argument as a list, such as ["node", "plugin.js"]'
Command = Annotated[tuple[Template, ...], Hint(_COMMAND_FIX), not_empty(_COMMAND_FIX)]
PlatformName = Annotated[
    str,
    matching(
        r"any|(linux|darwin)(-(?!amd64$|arm64$|x64$)[a-z0-9_]+)?",
        'a platform is "linux" or "darwin", then a machine such as x86_64 or aarch64: linux-x86_64',
    ),
]


class Platform(Struct, frozen=True, kw_only=True):
    python: InProject = ""
    command: Command = ()
    mcp: Command = ()
    build: Text = ""
    files: tuple[InProject, ...] = ()
    env: dict[VariableName, Template] = {}
    runtimes: dict[str, Text] = {}


class Asked(Struct, frozen=True, kw_only=True):
    read: tuple[Template, ...] = ()
    write: tuple[Template, ...] = ()
    network: bool | tuple[Template, ...] = False


class Recipe(Platform, frozen=True, kw_only=True):
    name: Text = ""
    version: Text = ""
    description: Text = ""
    sandbox: Asked = Asked()
    platforms: dict[PlatformName, Platform] = {}
    settings: Annotated[dict[str, Any] | None, Whole(_settings)] = None
    """Their JSON Schema."""
    credentials: dict[str, Text] = {}
    """The variable of each. These two are for an MCP server, which cannot describe them itself."""

    @property
    def is_mcp(self) -> bool:
        return any(each.mcp for each in self.targets().values())

    def targets(self) -> dict[str, Platform]:
        """Each with the keys that all share, but for `build`. With no [platforms], the one has no name."""
        targets = {}
        for name, own in (self.platforms or {"": Platform()}).items():
            way = own if own.python or own.command or own.mcp else self
            targets[name] = replace(
                own,
                **{key: getattr(way, key) for key in _WAYS_TO_RUN},
                files=self.files + own.files,
                env=self.env | own.env,
                runtimes=self.runtimes | own.runtimes,
            )
        return targets


def read_recipe(project: Path) -> Recipe:
    """Raises ConfigError."""
    file = project / RECIPE
    if not os.path.isdir(project):  # noqa: PTH112 (Path's raises on a name that is too long)
        raise ConfigError(f"{project}: no such folder; name the one that has {RECIPE}")
    if not os.path.lexists(file):
        text = re.sub(r"(?m)^(#.*)?\n", "", recipe_for(project) or _ANY_RECIPE)
        raise ConfigError(f"{file}: no such file; write this in it, and pack again:\n\n{text}")
    root = read_source(file)
    recipe = read_table(Recipe, root)
    for table in (root, *root.under("platforms").values()):
        ways = [key for key in _WAYS_TO_RUN if key in table.table]
        if len(ways) > 1:
            raise table.error(f"has both {ways[0]} and {ways[1]}; keep one")
        for key in {"command", "mcp"}.intersection(ways):
            _refuse_launcher(table.table[key])
    for name, target in recipe.targets().items():
        table = root.under("platforms").get(name, root)
        if not (target.python or target.command or target.mcp):
            raise table.error("does not say how to run the plugin; add python, command or mcp")
        if bool(target.mcp) != recipe.is_mcp:
            raise table.error("must have mcp, as another platform does")
    for key in ("settings", "credentials"):
        if key in root.table and not recipe.is_mcp:
            raise root.table[key].error(f"is only for an MCP server; a plugin declares its {key} in its code")
    return recipe


def _refuse_launcher(entry: Entry) -> None:
    command = tuple(_plain(entry))
    if launcher := fetcher_in(command):
        raise entry.error(
            f"runs {launcher}, which would fetch code that the package's hash does not cover. "
            'For Node.js, write build = "npm ci --omit=dev", files = ["package.json", "node_modules/**"] and '
            'mcp = ["node", "node_modules/NAME/dist/index.js"]. For Python, write mcp = ["python", '
            '"server.py"], and list what that script needs in its `# /// script` block'
        )
