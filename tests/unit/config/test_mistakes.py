"""What is said of a mistaken credential, and of other mistakes in a table."""

import pytest

from plugbridge.config import ConfigError, load


@pytest.mark.parametrize(
    "config",
    [
        '[[auth.tokens]]\nuser = "a"\nsha256 = "s3cret"',
        '[state]\nurl = "http://a:s3cret@host"',
        *(
            f'[state]\nurl = "redis://:{rest}"'
            for rest in ("a[s3cret]b@host", "s3cret@host:99999", "s3cret@host/2?bogus=1")
        ),
        '[identity]\nissuer = "a"\nsigning_key = "-----BEGIN s3cret"',
        *(f'[llm]\nbase_url = "http://:{rest}"' for rest in ("a[s3cret]b@host", "s3cret@host:99999")),
        '[state]\nseal_keys = ["s3cret"]',
        '[llm]\nbase_url = "http://127.0.0.1:1"\napi_key = "s3cret\\n"',
        '[plugins.a]\nmcp = "http://127.0.0.1:1"\nheaders.Key = "s3cret\\n"',
    ],
)
def test_a_mistaken_credential_is_refused_and_not_quoted(tmp_path, config):
    (tmp_path / "plugbridge.toml").write_text(config)
    with pytest.raises(ConfigError) as refusal:
        load([str(tmp_path / "plugbridge.toml")])
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('grpc = "127.0.0.1:1"', "add include"),
        ('grpc = "192.0.2.1:1"\ninclude = ["*"]', "grpc.*unencrypted"),
        ('grpc = "127.0.0.1:1"\ninclude = ["*"]\nmetadata.key = "ключ"', "one line of ASCII$"),
        ('grpc = "127.0.0.1:1"\ninclude = ["*"]\nmetadata."a b" = "c"', "a name has letters"),
        ('address = "127.0.0.1:1"\ninclude = ["*"]', "include.*only beside grpc"),
    ],
)
def test_a_mistake_in_a_grpc_services_table_is_named(tmp_path, table, message):
    (tmp_path / "c.toml").write_text(f"[plugins.shop]\n{table}")
    with pytest.raises(ConfigError, match=message):
        load([str(tmp_path / "c.toml")])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("plugins.a.address = []", "address: the list is empty"),
        ("plugins.a = { command = ['a'], llm.models = [] }", "models: the list is empty"),
        ("toolsets.a.include = []", "include: the list is empty"),
        ("identity = { issuer = 'a', signing_key = [] }", "signing_key: the list is empty"),
        ("guardrails = [{ kind = 'secrets', on = [] }]", "on: the list is empty"),
        ("history.size = '1KB'", 'size = "1KB": must be at least "1MB"'),
        ("plugins.a = { command = ['a'], approve = true }", 'must be "caller" or "admin" or false'),
        ("plugins.a = { command = ['a'], tools.b.background = 1 }", 'must be true or false or "required"'),
    ],
)
def test_a_value_that_breaks_its_keys_rule_is_named(tmp_path, config, message):
    (tmp_path / "c.toml").write_text(config)
    with pytest.raises(ConfigError, match=message):
        load([str(tmp_path / "c.toml")])
