"""Reading a script's PEP 723 block."""

import pytest

from plugbridge.plugins.runners.script_metadata import read_needs


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "script.py").write_bytes(text.encode(encoding))
        return read_needs(tmp_path / "script.py")

    return read


BLOCK = '# /// script\n# dependencies = [\n#   "absent-package",  # чай\n#\n# ]\n# ///\n'


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (BLOCK, "utf-8"),
        (BLOCK, "utf-8-sig"),
        (BLOCK.replace("\n", "\r\n"), "utf-8"),
        (BLOCK.replace("\n", " \n"), "utf-8"),
        (f'#!/usr/bin/env python\n"""About."""\n{BLOCK}# A comment.\nimport os', "utf-8"),
    ],
)
def test_a_block_is_read_however_it_was_saved(read, text, encoding):
    assert [each.name for each in read(text, encoding).requirements] == ["absent-package"]


def test_an_unclosed_block_is_ignored_with_a_warning(read, caplog):
    unclosed = '# /// script\n# dependencies = ["a"]\nimport os\n'
    assert read(unclosed) is None
    assert "script.py:1: the `# /// script` block is ignored" in caplog.text
    assert [each.name for each in read(unclosed + BLOCK).requirements] == ["absent-package"]


def test_a_script_may_have_no_block(read):
    assert read('print("# /// script")') is None


@pytest.mark.parametrize(
    ("inside", "met"),
    [
        ("", True),
        ('dependencies = ["pydantic>=2", "plugbridge-kit", "PyJWT[crypto]"]', True),
        ("dependencies = [\"absent-package; os_name == 'nt'\"]", True),
        ('requires-python = ">=3.11"', True),
        ('requires-python = ">=4"', False),
        ('dependencies = ["pydantic<2"]', False),
        ('dependencies = ["absent-package"]', False),
        ('dependencies = ["pydantic[email]"]', False),
        ('dependencies = ["pydantic @ file:///elsewhere"]', False),
        ('tool.uv.exclude-newer = "2020-01-01"', False),
    ],
)
def test_whether_the_bridges_own_environment_will_do(read, inside, met):
    assert read(f"# /// script\n# {inside}\n# ///\n").are_met_here() == met


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# /// script\n# dependencies = [a]\n# ///", "Invalid value"),
        ('# /// script\n# dependencies = "a"\n# ///', "dependencies"),
        ('# /// script\n# dependencies = ["a=1"]\n# ///', "a=1"),
    ],
)
def test_a_wrong_block_names_its_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)
