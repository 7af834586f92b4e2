"""Adds the contract's stubs to the kit's wheel and source archive."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StubsHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # A source archive has the stubs beside the kit. A clone has them outside this folder.
        stubs = Path(self.root, "plugbridge_proto")
        if not stubs.is_dir():
            stubs = Path(self.root).parent / "proto/python/plugbridge_proto"
        build_data["force_include"][str(stubs)] = "plugbridge_proto"
