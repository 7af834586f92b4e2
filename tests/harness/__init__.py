"""What the end-to-end tests share: real bridges, clients and services, with a bound on every wait."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PLUGINS = ROOT / "tests/plugins"
# Only a failing test waits this long.
WAIT = 20

LEGACY, MODERN = ERAS = ("2025-11-25", "2026-07-28")
TRANSPORTS = ("stdio", "http")
