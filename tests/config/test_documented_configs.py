"""Every configuration in the documentation loads, and every key is documented."""

import re
import textwrap
import tomllib
import typing
from pathlib import Path

import pytest
import trustme

from plugbridge.config import Config, load

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^ *```toml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def blocks():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        for number, block in enumerate(FENCE.findall(page.read_text(encoding="utf-8")), 1):
            if re.search(rf"^ *\[+({'|'.join(Config.__struct_fields__)})\b", block, re.MULTILINE):
                yield pytest.param(textwrap.dedent(block), id=f"{page.name}-{number}")


@pytest.mark.parametrize("block", list(blocks()))
def test_a_documented_configuration_loads(block, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", block):
        monkeypatch.setenv(name, "e" * 64)
    folder = tmp_path / "project"
    folder.mkdir()
    # A block may show only some keys of a plugin, so an earlier source says where each plugin is.
    earlier = ""
    for plugin_id, plugin in tomllib.loads(block).get("plugins", {}).items():
        earlier += f'[plugins.{plugin_id}]\ncommand = ["example"]\n'
        for key in plugin.keys() & {"python", "env_file", "cwd"}:
            path = (folder / plugin[key]).resolve()
            assert path.is_relative_to(tmp_path.resolve()), "use relative paths in examples"
            (path if key == "cwd" else path.parent).mkdir(parents=True, exist_ok=True)
            path.touch()
    for name in re.findall(r'"([\w-]+\.pem)"', block):
        (folder / name).write_bytes(trustme.CA().private_key_pem.bytes())
    (folder / "earlier.toml").write_text(earlier)
    (folder / "plugbridge.toml").write_text(block, encoding="utf-8")
    load([str(folder / "earlier.toml"), str(folder / "plugbridge.toml")])


def tables(annotation):
    if hasattr(annotation, "__struct_fields__"):
        return {annotation}.union(*map(tables, typing.get_type_hints(annotation).values()))
    return set().union(*map(tables, typing.get_args(annotation)))


@pytest.mark.parametrize("table", sorted(tables(Config) - {Config}, key=str))
def test_every_key_is_documented(table):
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    assert [key for key in table.__struct_fields__ if f"`{key}`" not in pages] == []
