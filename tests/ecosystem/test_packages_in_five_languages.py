"""From `new` to `remove` in each language, with an operator who has neither the project nor its tools."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from harness.bridge import plugbridge
from harness.kits import BUILD_TIMEOUT, SHARED_BUILD, TOOLCHAINS
from harness.packages import sha256_of
from harness.programs import needs
from plugbridge.packages.format import this_platform
from plugbridge.scaffold import LANGUAGES

pytestmark = pytest.mark.timeout(2 * BUILD_TIMEOUT)

# Optimising Rust's dependencies would take minutes.
QUICK_BUILD = SHARED_BUILD | {"CARGO_PROFILE_RELEASE_OPT_LEVEL": "0"}
RUNTIMES = {"typescript": ["node"], "java": ["java"]}


def new(folder, language):
    for program in TOOLCHAINS[language]:
        needs(program)
    assert plugbridge("new", folder, "--lang", language).returncode == 0
    return folder


def pack(project, into):
    done = plugbridge("pack", project, env=QUICK_BUILD, timeout=BUILD_TIMEOUT)
    assert done.returncode == 0, done.stdout + done.stderr
    into.mkdir(exist_ok=True)
    return Path(shutil.move(re.search(r"Wrote (.+), of", done.stdout)[1], into))


def builds_of(file):
    with zipfile.ZipFile(file) as archive:
        return json.loads(archive.read("plugbridge-package.json"))["builds"]


@pytest.fixture
def operator(tmp_path):
    """Runs plugbridge in an empty folder, with only these programs on the PATH."""
    folder, path = tmp_path / "operator", tmp_path / "bin"
    folder.mkdir()
    path.mkdir()
    env = {
        "PATH": str(path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "XDG_STATE_HOME": str(tmp_path / "state"),
    }

    def having(*programs):
        for program in ("bwrap", *programs):
            (path / program).symlink_to(needs(program))

        def run(*arguments):
            done = plugbridge(*arguments, cwd=folder, env=env, timeout=BUILD_TIMEOUT)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        return run

    return having


@pytest.mark.parametrize("language", TOOLCHAINS)
def test_a_new_project_is_packed_added_upgraded_and_removed(tmp_path, operator, language):
    run = operator(*RUNTIMES.get(language, ()))
    project = new(tmp_path / "author/notes", language)
    old = pack(project, tmp_path / "out")
    assert old.name == "notes-0.1.0.zip"
    assert list(builds_of(old)) == [this_platform() if language in ("go", "rust") else "any"]
    with zipfile.ZipFile(old) as archive:
        assert len(archive.namelist()) == 2
        for path in (project, Path.home() / ".cargo", Path.home() / "go"):
            assert not any(bytes(path) in archive.read(name) for name in archive.namelist())

    # Built anew, later and in another folder.
    other = new(tmp_path / "author/elsewhere/notes", language)
    assert sha256_of(pack(other, tmp_path / "again")) == sha256_of(old)

    source = other / LANGUAGES[language].source
    text = source.read_text().replace("is a plugbridge plugin", "is better now").replace("0.1.0", "0.2.0")
    source.write_text(text.replace('env!("CARGO_PKG_VERSION")', '"0.2.0"'))
    newer = pack(other, tmp_path / "out")
    assert newer.name == "notes-0.2.0.zip"
    shutil.rmtree(tmp_path / "author")

    run("add", "--yes", old)
    assert '{"sum":5}' in run("call", "notes__add", '{"a": 2, "b": 3}')
    entry = (tmp_path / "operator/plugbridge.toml").read_text()
    assert "sandbox = false" not in entry
    assert "sandbox" in run("list").lower()

    run("add", "--yes", newer)
    assert "is better now" in run("read", "plugbridge://plugins/notes/about")
    run("add", "--yes", old)
    assert "is a plugbridge plugin" in run("read", "plugbridge://plugins/notes/about")
    assert (tmp_path / "operator/plugbridge.toml").read_text() == entry

    run("remove", "notes")
    assert "notes" not in (tmp_path / "operator/plugbridge.toml").read_text()


def test_one_package_holds_go_builds_for_several_platforms(tmp_path, operator):
    project = new(tmp_path / "notes", "go")
    here = this_platform()
    there, variables = ("linux-aarch64", "GOOS=linux GOARCH=arm64")
    if here == there:
        there, variables = "linux-x86_64", "GOOS=linux GOARCH=amd64"
    build = "CGO_ENABLED=0 go build -mod=mod -trimpath -buildvcs=false -ldflags=-s"
    (project / "plugbridge-package.toml").write_text(
        f'[platforms.{there}]\nbuild = "{variables} {build} -o dist/there ."\ncommand = ["dist/there"]\n'
        f'[platforms.{here}]\nbuild = "{build} -o dist/here ."\ncommand = ["dist/here"]\n'
    )
    file = pack(project, tmp_path / "out")
    assert builds_of(file) == {
        here: {"command": ["${package}/dist/here"]},
        there: {"command": ["${package}/dist/there"]},
    }
    run = operator()
    run("add", "--yes", file)
    assert '{"sum":5}' in run("call", "notes__add", '{"a": 2, "b": 3}')

    (project / "plugbridge-package.toml").write_text(f'[platforms.{here}]\ncommand = ["dist/there"]\n')
    assert f"is a program for {there}, and not for {here}" in plugbridge("pack", project).stderr
