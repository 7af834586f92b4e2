"""What the kit needs installed, as PEP 508 requirements.

The bridge resolves them together with a script's own dependencies, and a test holds the kit's
pyproject.toml equal to them. The bounds are low and open, so that the script chooses the versions.
"""

REQUIRED: tuple[str, ...] = (
    "docstring-parser>=0.16",
    # These two match the generator of the stubs, in scripts/generate.
    "grpcio>=1.62",
    "protobuf>=4.25",
    "jsonschema-rs>=0.67",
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


def how_to_install(extra: str) -> str:
    """The fix for a missing extra. It lists the packages, because the kit's name is not ours in an index."""
    packages = " ".join(f"'{requirement}'" for requirement in EXTRAS[extra])
    return f"install the kit's `{extra}` extra in the plugin's environment: pip install {packages}"
