"""Writes a new plugin project: the files that all languages share, the language's own, and the contract."""

import json
import re
import shlex
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

_TEMPLATES = Path(__file__).with_name("templates")
# Stands for the plugin's id in the templates, which are working projects as they are.
_SAMPLE_ID = "my-plugin"
# Leaves room for a tool's name within the 64 characters that clients allow.
_MAX_ID_LENGTH = 24


@dataclass(frozen=True, kw_only=True)
class Language:
    needs: str
    build: str
    run: str
    tools: str
    plumbing: str


LANGUAGES = {
    "python": Language(
        needs="nothing but plugbridge, whose Python runs it",
        build="",
        run="plugin.py",
        tools="plugin.py",
        plumbing="plugbridge_kit",
    ),
    "typescript": Language(
        needs="Node.js 20 or later",
        build="npm install && npm run build",
        run="node dist/server.js",
        tools="src/tools.ts",
        plumbing="src/server.ts",
    ),
    "go": Language(
        needs="Go 1.26 or later",
        build="go build -o plugin .",
        run="./plugin",
        tools="tools.go",
        plumbing="server.go",
    ),
    "rust": Language(
        needs="Rust 1.88 or later",
        build="cargo build",
        run="target/debug/plugin",
        tools="src/tools.rs",
        plumbing="src/main.rs",
    ),
    "java": Language(
        needs="JDK 17 or later and Maven",
        build="mvn -q package",
        run="java -jar target/plugin.jar",
        tools="src/main/java/plugin/Tools.java",
        plumbing="src/main/java/plugin/Main.java",
    ),
}


def create(folder: Path, language: str) -> list[str]:
    """Returns the commands to run next. After a FileExistsError, nothing has been written."""
    words = re.findall("[a-z0-9]+", folder.resolve().name.lower())
    id = "-".join(words)[:_MAX_ID_LENGTH].rstrip("-") or _SAMPLE_ID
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


def _steps(language: Language, id: str) -> list[str]:
    steps = [
        language.build,
        f"plugbridge check --samples samples.json -- {language.run}",
        f"""plugbridge call {id}__add '{{"a": 2, "b": 3}}'""",
        "plugbridge client-config claude",
    ]
    return [step for step in steps if step]


def _contents(language: str, id: str, steps: list[str]) -> dict[str, str]:
    contents = {
        str(path.relative_to(root)): path.read_text(encoding="utf-8").replace(_SAMPLE_ID, id)
        for root in (_TEMPLATES / "common", _TEMPLATES / language)
        for path in root.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    facts = LANGUAGES[language]
    location = (
        f'python = "{facts.run}"' if language == "python" else f"command = {json.dumps(facts.run.split())}"
    )
    contents["plugbridge.toml"] = f"[plugins.{id}]\n{location}\n"
    contents["README.md"] = Template(contents["README.md"]).substitute(
        vars(facts), steps="\n    ".join(steps)
    )
    contract = files("plugbridge_proto") / "v1/plugin.proto"
    contents["proto/plugbridge/v1/plugin.proto"] = contract.read_text(encoding="utf-8")
    return contents
