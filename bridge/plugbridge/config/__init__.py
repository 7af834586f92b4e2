"""The operator's configuration: plugbridge.toml files, read into frozen settings.

This package is read before the heavy imports, so that plugins start early. It must stay quick to import.
"""

from .address import check_address, is_loopback
from .entry import ConfigError
from .loader import load
from .plugins import BreakerConfig, PluginConfig, PromptConfig, ToolConfig
from .settings import Config, HttpConfig, Limits, debugging
from .sources import read_text
from .units import parse_duration

__all__ = [
    "BreakerConfig",
    "Config",
    "ConfigError",
    "HttpConfig",
    "Limits",
    "PluginConfig",
    "PromptConfig",
    "ToolConfig",
    "check_address",
    "debugging",
    "is_loopback",
    "load",
    "parse_duration",
    "read_text",
]
