"""What `plugbridge fetch` needs of a configuration."""

import pytest

from plugbridge.config import ConfigError, load

PACKAGE = f'[plugins.p]\npackage = "p.zip"\nsha256 = "{"0" * 64}"\n'


@pytest.fixture
def for_fetching(tmp_path):
    def for_fetching(text):
        (tmp_path / "plugbridge.toml").write_text(text)
        return load([str(tmp_path / "plugbridge.toml")], for_fetching=True)

    return for_fetching


def test_secrets_need_not_be_there_and_their_files_stay_hidden(for_fetching, tmp_path):
    config = for_fetching(
        '[llm]\napi_key = "${UNSET}"\n[state]\nurl = "${UNSET}"\n[plugins.remote]\nmcp = "${UNSET}"\n'
        f'{PACKAGE}env_file = "p.env"\nenv = {{ KEY = "${{UNSET}}", MODE = "x" }}\n'
        'settings = { token = "${file:token}" }\n'
    )
    assert {id: each.env for id, each in config.plugins.items()} == {"p": {"MODE": "x"}}
    assert {tmp_path / "p.env", tmp_path / "token"} <= set(config.private_paths)


@pytest.mark.parametrize(
    ("line", "reason"), [("sandbx = true", "did you mean sandbox"), ('env.UV_INDEX = "${UNSET}"', "not set")]
)
def test_what_steers_an_installation_must_be_right(for_fetching, line, reason):
    with pytest.raises(ConfigError, match=reason):
        for_fetching(PACKAGE + line)
