"""What `plugbridge pack` reads from plugbridge-package.toml, and which files it takes."""

import os
import re
import zipfile

import pytest

from harness import ROOT
from plugbridge.cli.pack.building import build_all
from plugbridge.cli.pack.contents import Contents
from plugbridge.cli.pack.errors import CannotPack
from plugbridge.cli.pack.recipe import read_recipe
from plugbridge.config import ConfigError
from plugbridge.packages.format import this_platform
from plugbridge.packages.versions import range_of

KEY = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64
PRIVATE = {
    **dict.fromkeys([".env", "deep/.env.local", "prod.ENV", "tls.key", "id_ed25519", ".git/config"], ""),
    **dict.fromkeys([".npmrc", ".netrc", ".plugbridge/history.sqlite", "plugbridge-spending.sqlite-wal"], ""),
    **dict.fromkeys(["token.txt", "variables", "kept/tasks"], ""),
    **dict.fromkeys([".env~", ".env-prod", "prod.env.bak", "..env.swp", "#.env#", "tls.key.old"], ""),
    **dict.fromkeys(["plugbridge.toml.bak", "node_modules/.package-lock.json"], ""),
    "demo/plugbridge.toml": 'plugins.a.env.A = "${file:a-token}"',
    "demo/a-token": "",
    "notes.txt": KEY,
    "account.json": KEY.replace("\n", "\\n"),
    "plugbridge.toml": (
        '[state]\ndir = "kept"\n[plugins.a]\nenv_file = "variables"\n'
        'env = { A = "${file:token.txt}", B = "${NOT_SET}" }'
    ),
}


@pytest.fixture
def gather(tmp_path):
    def gather(recipe, files=None):
        project = tmp_path / "project"
        for name, text in {"plugbridge-package.toml": recipe, "plugin.js": "", **(files or {})}.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)
        contents = Contents(project, tmp_path / "staged")
        return build_all(read_recipe(project), contents), contents

    return gather


NODE = 'command = ["node", "plugin.js"]\n'


def test_a_pattern_takes_no_private_file(gather):
    public = {"deep/data.json": "", "parser.js": 'line == "-----BEGIN PRIVATE KEY-----"'}
    _, contents = gather(NODE + 'files = ["**"]', PRIVATE | public)
    assert contents.names == {"plugin.js", *public}
    assert contents.left_out[".git"] == "version control's"


@pytest.mark.parametrize("name", PRIVATE)
def test_a_private_file_that_is_named_outright_is_refused(gather, name):
    with pytest.raises(CannotPack, match="never goes in a package"):
        gather(NODE + f'files = ["{name}"]', PRIVATE)


def test_a_jar_is_refused_for_an_env_file_but_not_for_a_librarys_certificates(gather):
    jar, recipe = gather(NODE)[1].project / "a.jar", 'command = ["java", "-jar", "a.jar"]'
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr("library/roots.p12", "")
    assert gather(recipe)[1].names == {"a.jar"}
    with zipfile.ZipFile(jar, "a") as archive:
        archive.writestr("config/.env", "")
    with pytest.raises(CannotPack, match=r"holds 'config/\.env', an env file"):
        gather(recipe)


@pytest.mark.parametrize("versions", [">=3.11", ">3.11", "~=3.11", "==3.11.*", ">=3.11, <3.12"])
def test_a_scripts_python_becomes_its_runtime(gather, versions):
    script = {"a.py": f'# /// script\n# requires-python = "{versions}"\n# ///\n'}
    accepts = range_of("python", gather('python = "a.py"', script)[0]["any"].runtimes["python"])
    assert accepts("3.11.5")
    assert not accepts("3.10.5")
    assert gather('python = "a.py"\nruntimes.python = "3.13"')[0]["any"].runtimes == {"python": "3.13"}


def test_a_recipe_saved_on_windows_is_read(gather):
    recipe = '\ufeffbuild = """\ntouch a\ntouch b\n"""\nfiles = ["a", "b"]\n' + NODE
    assert gather(recipe.replace("\n", "\r\n"))[1].names == {"plugin.js", "a", "b"}


def test_a_link_counts_as_its_target(gather, tmp_path):
    _, contents = gather(NODE, {".env": ""})
    (contents.project / "harmless").symlink_to(".env")
    assert gather(NODE + 'files = ["*"]')[1].names == {"plugin.js"}


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda path: path.symlink_to(".."), "leads out of the project"),
        (lambda path: path.symlink_to("."), "a link to a folder that holds it"),
        (lambda path: path.symlink_to("gone"), "broken link"),
        (os.mkfifo, "a pipe"),
    ],
)
def test_what_is_not_a_file_of_the_project_is_refused(gather, make, problem):
    make(gather(NODE)[1].project / "odd")
    with pytest.raises(CannotPack, match=problem):
        gather(NODE + 'files = ["**"]')


def test_a_script_brings_only_the_modules_that_it_imports(gather):
    files = {
        "a.py": "import b, json",
        "b.py": "from c import d",
        "c/__init__.py": "",
        "c/x.txt": "",
        "e.py": "",
    }
    builds, contents = gather(
        'mcp = ["python", "a.py", "-v"]', files | {"c/.env": "", "c/__pycache__/d.pyc": ""}
    )
    assert contents.names == {"a.py", "b.py", "c/__init__.py", "c/x.txt"}
    assert (builds["any"].python, builds["any"].arguments) == ("a.py", ("-v",))


def test_the_packages_placeholders_survive(gather):
    builds, _ = gather('command = ["node", "./plugin.js", "${settings.a}"]\nenv = { A = "${package}/$${B}" }')
    assert builds["any"].command == ("node", "${package}/plugin.js", "${settings.a}")
    assert builds["any"].env == {"A": "${package}/$${B}"}


def test_machine_code_is_never_for_any_platform(gather):
    addon = {"addon.node": "\x7fELF"}
    assert list(gather(NODE + 'files = ["*.node"]', addon)[0]) == [this_platform()]
    with pytest.raises(CannotPack, match="is machine code"):
        gather(NODE + '[platforms.any]\nfiles = ["*.node"]', addon)


@pytest.mark.parametrize(
    ("recipe", "problem"),
    [
        ("", "add python, command or mcp"),
        (NODE + 'python = "a.py"', "has both python and command"),
        (NODE + "file = []", "file: unknown key; did you mean files?"),
        (NODE + 'env = { A = "${HOME}" }', "env.A: has ${HOME}, but none of your variables"),
        (NODE + 'env = { A = "${file:.env}" }', "env.A: has ${file:.env}"),
        (NODE + 'files = ["../*"]', 'files[0] = "../*": must be inside the project'),
        (NODE + 'files = ["*.txt"]', "*.txt matches no file"),
        (NODE + "[platforms.linux-amd64]", "such as x86_64"),
        (NODE + '[settings.a]\ntype = "string"', "settings: is only for an MCP server"),
        ('mcp = ["node"]\n[settings.a]\ntype = "string"\nsensitiv = true', "did you mean sensitive?"),
        ('command = "node plugin.js"', "command: must be a list"),
        ('command = ["/usr/bin/node"]', "leads out of the project"),
        ('mcp = ["npx", "-y", "server"]', 'write build = "npm ci'),
        ('mcp = ["uv", "run", "server.py"]', 'write mcp = ["python"'),
    ],
)
def test_a_mistake_in_the_recipe_is_named(gather, recipe, problem):
    with pytest.raises((ConfigError, CannotPack)) as raised:
        gather(recipe)
    assert problem in str(raised.value)


def test_a_project_with_no_recipe_is_told_what_to_write(tmp_path):
    (tmp_path / "main.go").touch()
    with pytest.raises(ConfigError, match=r'(?s)write this in it.*go build.*command = \["dist/plugin"\]'):
        read_recipe(tmp_path)


def test_a_folder_with_one_python_plugin_is_told_to_name_it(tmp_path):
    (tmp_path / "shop.py").write_text("from plugbridge_kit import Plugin\nPlugin('shop').run()")
    (tmp_path / "test_shop.py").write_text("from plugbridge_kit.testing import Harness")
    with pytest.raises(ConfigError, match=r'pack again:\n\npython = "shop.py"\n$'):
        read_recipe(tmp_path)


def test_the_manuals_recipes_are_read(tmp_path):
    recipes = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/authors/packaging.md").read_text())
    assert recipes
    for text in recipes:
        (tmp_path / "plugbridge-package.toml").write_text(text)
        assert read_recipe(tmp_path).targets()
