"""`address = "host:port"`: a plugin that is already running."""

from pathlib import Path

from plugbridge.config.access import TlsConfig
from plugbridge.config.errors import KeyRuleError
from plugbridge.config.plugins import Address, PluginConfig, check_encrypted


class RemotePlugin(PluginConfig, frozen=True, kw_only=True):
    address: Address | tuple[Address, ...]
    tls: TlsConfig | None = None

    def __post_init__(self) -> None:
        if not self.addresses:
            raise KeyRuleError("address", "the list is empty; give at least one address")
        check_encrypted(self, self.tls, "address", self.addresses)

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.address,) if isinstance(self.address, str) else self.address

    @property
    def channel_tls(self) -> TlsConfig | None:
        return self.tls

    def files(self) -> list[Path]:
        return [file for file in self.tls.files if file] if self.tls else []
