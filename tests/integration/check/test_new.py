"""What `plugbridge new` writes, and what it leaves alone. tests/ecosystem builds and runs the projects."""

import tomllib

import pytest

from harness import ROOT
from harness.bridge import plugbridge


@pytest.mark.parametrize(("folder", "id"), [("My_Notes 2", "my-notes-2"), ("заметки", "my-plugin")])
def test_the_id_comes_from_the_folder(tmp_path, folder, id):
    done = plugbridge("new", folder, "--lang", "go", cwd=tmp_path)
    assert f"cd '{folder}'" in done.stdout
    assert f"plugbridge call {id}__add" in done.stdout
    assert list(tomllib.loads((tmp_path / folder / "plugbridge.toml").read_text())["plugins"]) == [id]
    contract = "proto/plugbridge/v1/plugin.proto"
    assert (tmp_path / folder / contract).read_text() == (ROOT / contract).read_text()


@pytest.mark.parametrize("taken", ["README.md", "proto"])
def test_nothing_is_written_if_anything_is_in_the_way(tmp_path, taken):
    (tmp_path / taken).write_text("mine")
    done = plugbridge("new", tmp_path, "--lang", "rust")
    assert done.returncode == 2
    assert f"{tmp_path / taken} already exists" in done.stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(taken, "mine")]
