"""Writes a new plugin project: the files that all languages share, the language's own, and its kit."""

import json
import re
import shlex
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template

from plugbridge.scaffold import go_package, kit

RECIPE = "plugbridge-package.toml"

_TEMPLATES = Path(__file__).with_name("templates")
# Stands for the plugin's id in the templates, which are working projects as they are.
_SAMPLE_ID = "my-plugin"
# Leaves room for a tool's name within the 64 characters that clients allow.
_MAX_ID_LENGTH = 24


_KIT_ROW = (
    f"| `{kit.FOLDER}/` | The kit. Commit it, and never edit it: `plugbridge kit update` replaces it |\n"
)


@dataclass(frozen=True, kw_only=True)
class Language:
    needs: str
    build: str
    test: str
    run: str
    source: str
    # What a build changes besides the files that `run` names.
    watch: tuple[str, ...] = ()


LANGUAGES = {
    "python": Language(
        needs="nothing but plugbridge, whose Python runs it",
        build="",
        test="plugbridge run plugin.py -- python -m unittest",
        run="plugin.py",
        source="plugin.py",
    ),
    "typescript": Language(
        needs="Node.js 20.6 or later",
        build="npm install && npm run build",
        test="npm test",
        run="node dist/plugin.js",
        source="src/plugin.ts",
        watch=("dist/**/*.js",),
    ),
    "go": Language(
        needs="Go 1.26 or later",
        build="go build -mod=mod -o plugin .",
        test="go test",
        run="./plugin",
        source="main.go",
    ),
    "rust": Language(
        needs="Rust 1.88 or later",
        build="cargo build",
        test="cargo test",
        # Named for the plugin, so that installing one does not replace another. The prefix is for ids
        # that cargo refuses, such as "2fa" and "build".
        run=f"target/debug/plugin-{_SAMPLE_ID}",
        source="src/main.rs",
    ),
    "java": Language(
        needs="JDK 17 or later and Maven",
        build="mvn -q package",
        test="mvn -q test",
        run="java -jar target/plugin.jar",
        source="app/src/main/java/plugin/Main.java",
    ),
}


def create(folder: Path, language: str) -> list[str]:
    """Returns the commands to run next. After a FileExistsError, nothing has been written."""
    id = _id_for(folder)
    steps = _steps(LANGUAGES[language], id)
    contents = _contents(language, id, steps)
    for name in contents:
        path = folder / name
        for taken in (path, *(parent for parent in path.parents if not parent.is_dir())):
            if taken.is_symlink() or taken.exists():
                raise FileExistsError(str(taken))
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("x", encoding="utf-8") as file:
            file.write(text)
    return [f"cd {shlex.quote(str(folder))}", *steps]


def recipe_for(project: Path) -> str:
    """What to write as RECIPE in a project that lacks it. Empty if the project is of no known kind."""
    for language, facts in LANGUAGES.items():
        if (project / facts.source).is_file():
            text = (_TEMPLATES / language / RECIPE).read_text(encoding="utf-8")
            if language == "rust":  # The program has the crate's name, which once was "plugin".
                with suppress(OSError, ValueError, KeyError):
                    crate = tomllib.loads((project / "Cargo.toml").read_text(encoding="utf-8"))
                    return text.replace(f"plugin-{_SAMPLE_ID}", crate["package"]["name"])
            return text.replace(_SAMPLE_ID, _id_for(project))
    scripts = [each for each in project.glob("*.py") if _is_plugin(each)]
    return f"python = {json.dumps(scripts[0].name, ensure_ascii=False)}\n" if len(scripts) == 1 else ""


def _is_plugin(script: Path) -> bool:
    try:
        text = script.read_bytes()
    except OSError:
        return False
    return b"plugbridge_kit" in text and b".run()" in text


def _id_for(folder: Path) -> str:
    words = re.findall("[a-z0-9]+", folder.resolve().name.lower())
    return "-".join(words)[:_MAX_ID_LENGTH].rstrip("-") or _SAMPLE_ID


def _steps(language: Language, id: str) -> list[str]:
    steps = [
        language.build,
        f"plugbridge check --samples samples.json -- {language.run.replace(_SAMPLE_ID, id)}",
        f"""plugbridge call {id}__add '{{"a": 2, "b": 3}}'""",
        "plugbridge client-config claude",
    ]
    return [step for step in steps if step]


def _contents(language: str, id: str, steps: list[str]) -> dict[str, str]:
    facts = LANGUAGES[language]
    contents = {
        name: (root / name).read_text(encoding="utf-8").replace(_SAMPLE_ID, id)
        for root in (_TEMPLATES / "common", _TEMPLATES / language)
        for name in kit.source_files(root)
    }
    if language == "python":
        settings = f'python = "{facts.run}"\n'
        kit_row = ""
    else:
        settings = f"command = {json.dumps(facts.run.replace(_SAMPLE_ID, id).split())}\n"
        kit_row = _KIT_ROW
        go_module = go_package.module_name(contents.get(go_package.MODULE_FILE, ""))
        contents |= {f"{kit.FOLDER}/{name}": text for name, text in kit.contents(language, go_module).items()}
    if facts.watch:
        settings += f"watch = {json.dumps(facts.watch)}\n"
    contents["plugbridge.toml"] = f"[plugins.{id}]\n{settings}"
    contents["README.md"] = Template(contents["README.md"]).substitute(
        vars(facts), steps="\n    ".join(steps), kit=kit_row
    )
    return contents
