"""The edits that `add` and `remove` make to a file's text."""

import pytest

from plugbridge.cli.add.toml_text import TomlText

ENTRY = ("plugins", "a")
LAYOUTS = {
    "headers": '[plugins.a]\npackage = "a"  # Pinned.\n[plugins.a.settings]\nx = 1\n[plugins.b]\nk = 1\n',
    "apart": '[plugins.a.settings]\nx = 1\n[plugins.b]\nk = 1\n[plugins.a]\npackage = "a"  # Pinned.\n',
    "dotted": 'plugins.a.package = "a"  # Pinned.\nplugins.b.k = 1\nplugins.a.settings.x = 1\n',
    "dotted in a table": '[plugins]\n  "a".package = "a"  # Pinned.\n  b.k = 1\n  a.settings = { x = 1 }\n',
    "inline": '[plugins]\na = { package = "a", settings.x = 1 }  # Pinned.\nb = { k = 1 }\n',
    "all inline": 'plugins = { a = { package = "a", settings = { x = 1 } }, b = { k = 1 } }  # Pinned.\n',
    "table lists": '[plugins.a]\npackage = "a"  # Pinned.\n[[plugins.a.settings.l]]\n[plugins.b]\nk = 1\n',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_entry_is_changed_added_and_removed_in_any_layout(layout):
    text = TomlText(LAYOUTS[layout])
    settings = {"l": [{"k": True}], "odd key": {"y": 'a"\\\x1b\n\u202e'}}
    wanted = {"package": "b", "sandbox": {"read": ["/x"]}, "settings": settings}
    text.update(ENTRY, wanted)
    text.add_table(("plugins", "c"))
    text.add_table(("plugins", "c", "settings"))
    text.update(("plugins", "c"), wanted)
    assert text.tables == {"plugins": {"a": wanted, "b": {"k": 1}, "c": wanted}}
    assert "# Pinned." in str(text)
    text.update(ENTRY, None)
    assert text.tables == {"plugins": {"b": {"k": 1}, "c": wanted}}


@pytest.mark.parametrize(
    "original",
    ["", "# Only this\n", "\ufeffa = 1\r\n\r\n[b]\r\n", 'a = """\n[plugins.a]\n"""\n# End', "a = 1"],
)
def test_adding_and_then_removing_gives_the_same_bytes(original):
    text = TomlText(original)
    text.add_table(ENTRY)
    text.update(ENTRY, {"package": "a"})
    added = str(text)
    assert added.startswith(original)
    assert added.count("\r\n") == (added.count("\n") if "\r" in original else 0)
    text = TomlText(added)
    text.update(ENTRY, None)
    assert str(text) == original


def test_removing_takes_an_entrys_own_comments_and_no_others():
    text = TomlText(
        "# The file.\n\n# About a.\n[plugins.a]\n# Its key.\nk = 1\n\n# About b.\n[plugins.b]\nk = 1\n\n"
        "[plugins.a.settings]\nx = 1\n# y = 2\n\n# A part of the file.\n\n[http]\n"
    )
    text.update(ENTRY, None)
    assert str(text) == "# The file.\n\n# About b.\n[plugins.b]\nk = 1\n\n# A part of the file.\n\n[http]\n"


def test_a_list_keeps_the_comments_of_the_items_that_stay():
    text = TomlText('read = [\n  "old",\n  "mine",  # For the reports.\n]\n')
    text.update(("read",), ["mine", "new"])
    assert str(text) == 'read = [\n  "mine",  # For the reports.\n  "new",\n]\n'
