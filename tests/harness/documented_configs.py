"""Finds the configurations that a manual shows, and loads them."""

import re
import textwrap
import tomllib

import pytest
import trustme

from plugbridge.config import load

FENCE = re.compile(r"^ *```toml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# The manual also shows parts of pyproject.toml and Cargo.toml.
OTHER_TOML = re.compile(r"^\[+(project|dependencies|tool\.)", re.MULTILINE)


def configs_in(root):
    """The text of each configuration, by its page and its number there."""
    found = {}
    for page in [root / "README.md", *sorted(root.glob("docs/**/*.md"))]:
        for number, block in enumerate(FENCE.findall(page.read_text(encoding="utf-8")), 1):
            text = textwrap.dedent(block)
            if not (OTHER_TOML.search(text) or text.startswith("# plugbridge-package.toml")):
                found[f"{page.name}-{number}"] = text
    return found


def load_documented(text, outer):
    """Loads it in a new folder under `outer`, with the files and variables that it names."""
    folder = outer / "project"
    folder.mkdir(parents=True)
    # A block may show only some keys of a plugin, so an earlier source says where each plugin is.
    earlier = ""
    for plugin_id, plugin in tomllib.loads(text).get("plugins", {}).items():
        earlier += f'[plugins.{plugin_id}]\ncommand = ["example"]\n'
        for key in plugin.keys() & {"python", "env_file", "cwd", "descriptor_set"}:
            path = (folder / plugin[key]).resolve()
            assert path.is_relative_to(outer.resolve()), "use relative paths in examples"
            (path if key == "cwd" else path.parent).mkdir(parents=True, exist_ok=True)
            path.touch()
        grants = plugin["sandbox"] if isinstance(plugin.get("sandbox"), dict) else {}
        for name in (*grants.get("read", ()), *grants.get("write", ())):
            assert (folder / name).resolve().is_relative_to(outer.resolve()), "use relative paths in examples"
            (folder / name).mkdir(parents=True, exist_ok=True)
    for name in re.findall(r'"([\w-]+\.pem)"', text):
        (folder / name).write_bytes(trustme.CA().private_key_pem.bytes())
    (folder / "earlier.toml").write_text(earlier)
    (folder / "plugbridge.toml").write_text(text, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        for name in re.findall(r"\$\{(\w+)\}", text):
            patch.setenv(name, "e" * 64)
        return load([str(folder / "earlier.toml"), str(folder / "plugbridge.toml")])
