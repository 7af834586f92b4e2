"""What is said of a mistaken credential, and of a mistake in a gRPC service's table."""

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
