"""What the kit needs installed, as PEP 508 requirements.

The kit's package metadata is built from this file, and the bridge resolves it together with a script's
own dependencies. The bounds are low and open, so that a plugin's dependencies choose the versions.
"""

REQUIRED: tuple[str, ...] = (
    "docstring-parser>=0.16",
    # These two match the generator of the stubs, in scripts/generate.
    "grpcio>=1.62",
    "protobuf>=4.25",
    # From this version its errors are ValueErrors.
    "msgspec>=0.21",
    "pydantic>=2.7",
    "typing-extensions>=4.12",
)

EXTRAS: dict[str, tuple[str, ...]] = {
    # 1.27 is the last release that runs on protobuf 4.
    "otel": (
        "opentelemetry-api>=1.27",
        "opentelemetry-exporter-otlp>=1.27",
        "opentelemetry-instrumentation-grpc>=0.48b0",
        "opentelemetry-sdk>=1.27",
    ),
    "jwt": ("pyjwt[crypto]>=2.13",),
}
