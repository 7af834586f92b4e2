"""What `grpc` and `openapi` share: the process that the bridge launches is an adapter for a service."""

import sys
from typing import Annotated, ClassVar

from msgspec import json

from plugbridge.config.fields import between
from plugbridge.config.plugins import LaunchedPlugin, own_keys

# A type is written once for each depth that it occurs at, so a deeper limit would enlarge schemas.
MAX_SCHEMA_DEPTH = 10

SchemaDepth = Annotated[int, between(1, MAX_SCHEMA_DEPTH)]


class AdaptedService(LaunchedPlugin, frozen=True, kw_only=True):
    adapter: ClassVar[str]
    """Its package in `adapters/`."""

    @property
    def launch_command(self) -> tuple[str, ...]:
        # With -P, a folder named grpc or yaml in the working directory cannot hide a library.
        return sys.executable, "-P", "-m", f"plugbridge.adapters.{self.adapter}"

    @property
    def launch_env(self) -> dict[str, str]:
        """The adapter's settings go here, since anyone may read a command line."""
        settings = {key: getattr(self, key) for key in own_keys(type(self), LaunchedPlugin)}
        return self.env | {"PLUGBRIDGE_ADAPTER": json.encode(settings, enc_hook=str).decode()}
