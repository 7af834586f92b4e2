"""`grpc = "host:port"`: an ordinary gRPC service. The process that the bridge launches is its adapter."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import Struct, field

from plugbridge.config.access import TlsConfig
from plugbridge.config.address import Address
from plugbridge.config.fields import Count, Duration, File, HeaderValue, KeyRuleError, matching
from plugbridge.config.placeholders import credentials_in
from plugbridge.config.plugins import check_encrypted

from .adapter import AdaptedService, SchemaDepth

MetadataName = Annotated[
    str,
    matching(
        r"(?i)(?!grpc-)[0-9a-z_.-]+(?<!-bin)",
        'a name has letters, digits, "_", "." and "-", and is neither grpc-* nor *-bin',
    ),
]


class CollectConfig(Struct, frozen=True, kw_only=True):
    """Where a service's stream is cut."""

    # As much of a stream as a model can read.
    messages: Count = 100
    # A wait that a person can bear.
    duration: Duration = 5.0


class GrpcService(AdaptedService, frozen=True, kw_only=True):
    adapter: ClassVar[str] = "grpc"

    grpc: Address
    tls: TlsConfig | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    fixed: dict[str, Any] = field(default_factory=dict)
    descriptor_set: File | None = None
    metadata: dict[MetadataName, HeaderValue] = field(default_factory=dict)
    output_schemas: bool = False
    text_fields: tuple[str, ...] = ()
    collect: CollectConfig | None = None
    schema_depth: SchemaDepth | None = None

    def __post_init__(self) -> None:
        if not self.include:
            raise KeyRuleError(
                "grpc",
                'needs a list of the methods to serve; add include = ["package.Service/Get*"], or ["*"]',
            )
        if self.credentials:
            raise KeyRuleError(
                "credentials", "a gRPC service declares none; write ${credential:NAME} in its metadata"
            )
        check_encrypted(self, self.tls, "grpc", [self.grpc])

    @property
    def header_credentials(self) -> tuple[str, ...]:
        return credentials_in(self.metadata.values())

    @property
    def services(self) -> tuple[str, ...]:
        return (self.grpc,)

    @property
    def own_files(self) -> list[Path]:
        return self.files()

    def files(self) -> list[Path]:
        named = (*(self.tls.files if self.tls else ()), self.descriptor_set)
        return [file for file in named if file]
