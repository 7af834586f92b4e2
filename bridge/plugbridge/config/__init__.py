"""The operator's configuration: plugbridge.toml files, read into frozen settings.

This package is read before the heavy imports, so that plugins start early. It must stay quick to import.
"""

from .address import is_loopback
from .errors import ConfigError
from .loader import load
from .settings import Config, HttpConfig, Limits, PluginConfig, ToolConfig
from .units import parse_duration

__all__ = [
    "Config",
    "ConfigError",
    "HttpConfig",
    "Limits",
    "PluginConfig",
    "ToolConfig",
    "is_loopback",
    "load",
    "parse_duration",
]
