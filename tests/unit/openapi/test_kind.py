"""The keys of a plugin with `openapi`."""

import pytest

from plugbridge.config import ConfigError, load

KEYS = {"openapi": '"api.yaml"', "base_url": '"https://api.example.com"', "include": '["*"]'}


def plugin(folder, **keys):
    (folder / "api.yaml").write_text("openapi: 3.1.0")
    lines = (f"{key} = {value}" for key, value in (KEYS | keys).items() if value)
    (folder / "c.toml").write_text("\n".join(("[plugins.shop]", *lines)))
    return load([str(folder / "c.toml")]).plugins["shop"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"base_url": ""}, "add base_url"),
        ({"include": ""}, "add include"),
        ({"base_url": '"api.example.com"'}, "base_url.*not a URL"),
        ({"base_url": '"http://api.example.com"'}, "base_url.*unencrypted"),
        ({"base_url": '"https://a:s3cret@api.example.com"'}, "base_url.*password"),
        ({"base_url": '"https://api.example.com?key=s3cret"'}, "base_url.*query"),
        ({"base_url": '"https://api.example.com/#/pets"'}, 'base_url.*"#"'),
        ({"openapi": '"http://api.example.com/doc?key=s3cret"'}, "openapi.*unencrypted"),
        ({"openapi": '"https://a:s3cret@api.example.com/doc"'}, "openapi.*password"),
        ({"openapi": '"ftp://a:s3cret@api.example.com/doc"'}, "openapi.*not a URL"),
        ({"openapi": '"missing.yaml"'}, "openapi.*no such file"),
        ({"base_url": '"http://127.0.0.1:1"', "tls": "{}"}, "tls.*no effect"),
        ({"credentials": '["a"]'}, "declares none"),
        ({"name_length": "9"}, "name_length"),
        ({"openapi": "", "address": '"127.0.0.1:1"'}, "base_url.*only beside openapi"),
    ],
)
def test_a_mistake_is_named_and_no_credential_is_quoted(tmp_path, keys, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        plugin(tmp_path, **keys)
    assert "s3cret" not in str(refusal.value)


def test_a_sandbox_needs_no_grant_for_the_service_or_the_document(tmp_path):
    assert plugin(tmp_path).own_files == [tmp_path / "api.yaml"]
    remote = plugin(tmp_path, openapi='"http://[::1]:8080/?format=openapi"')
    assert (remote.services, remote.own_files) == (("api.example.com:443", "[::1]:8080"), [])


def test_names_leave_room_for_the_prefix(tmp_path):
    assert plugin(tmp_path).name_length == 64 - len("shop__")
    assert plugin(tmp_path, prefix="false").name_length == 64
