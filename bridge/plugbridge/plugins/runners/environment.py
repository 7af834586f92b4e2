"""What a launched plugin inherits, so that the bridge's credentials do not reach it by accident."""

import functools
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from uv import find_uv_bin

from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.config.server_folder import private_folder
from plugbridge.telemetry.log import log

PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_ALLOWED = frozenset(
    (
        *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE", "TMPDIR", "TEMP", "TMP"),
        *PROXY_VARIABLES,
        *(name.upper() for name in PROXY_VARIABLES),
        *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    )
)

# By name, since vendors put keys in OTEL_ variables of their own. The service name is the bridge's.
_OTEL_ALLOWED = frozenset(
    (
        *("OTEL_SDK_DISABLED", "OTEL_RESOURCE_ATTRIBUTES", "OTEL_PROPAGATORS", "OTEL_LOG_LEVEL"),
        *("OTEL_TRACES_EXPORTER", "OTEL_METRICS_EXPORTER", "OTEL_LOGS_EXPORTER"),
        *("OTEL_TRACES_SAMPLER", "OTEL_TRACES_SAMPLER_ARG"),
        *("OTEL_METRIC_EXPORT_INTERVAL", "OTEL_METRIC_EXPORT_TIMEOUT"),
        *("OTEL_BSP_SCHEDULE_DELAY", "OTEL_BSP_EXPORT_TIMEOUT"),
        *("OTEL_BSP_MAX_QUEUE_SIZE", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"),
        "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",
        *(
            f"OTEL_EXPORTER_OTLP_{signal}{setting}"
            for signal in ("", "TRACES_", "METRICS_", "LOGS_")
            for setting in ("ENDPOINT", "PROTOCOL", "TIMEOUT", "COMPRESSION", "INSECURE", "CERTIFICATE")
        ),
    )
)

# These resource attributes say which service the bridge is. The rest say where it runs, as do its plugins.
_BRIDGE_ATTRIBUTES = ("service.name", "service.version", "service.instance.id")
_ATTRIBUTES = "OTEL_RESOURCE_ATTRIBUTES"


def plugin_environment(config: LaunchedPlugin) -> dict[str, str]:
    inherited = {
        name: value for name, value in os.environ.items() if name in config.pass_env or _allowed(name, value)
    }
    if _ATTRIBUTES in inherited and _ATTRIBUTES not in config.pass_env:
        pairs = inherited.pop(_ATTRIBUTES).split(",")
        shared = [pair for pair in pairs if unquote(pair.partition("=")[0]).strip() not in _BRIDGE_ATTRIBUTES]
        if any(shared):
            inherited[_ATTRIBUTES] = ",".join(shared)
    if config.searches_path:
        inherited["PATH"] = _with_uv(inherited.get("PATH") or os.defpath)
        if not _has_home():
            # uvx and npx keep their downloads there. With no folder at all, they say so themselves.
            with suppress(OSError):
                inherited["HOME"] = str(private_folder("home", ()))
    # Python holds back what is printed to a pipe, and a crash would lose it.
    own = {"PYTHONUNBUFFERED": "1"}
    if not config.on_stdio:  # An MCP server knows nothing of the contract's variables.
        own["PLUGBRIDGE_LOG_LEVEL"] = logging.getLevelName(log.getEffectiveLevel()).lower()
    return {**own, **inherited, **config.launch_env}


def first_on_path(programs: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """A script can then run the programs that its dependencies bring."""
    return {**environment, "PATH": os.pathsep.join([str(programs), environment.get("PATH") or os.defpath])}


def _with_uv(path: str) -> str:
    """uv and uvx are installed with the bridge. They come last, so the user's own are preferred."""
    folder = _uv_folder()
    if not folder or folder in path.split(os.pathsep):
        return path
    return f"{path}{os.pathsep}{folder}"


@functools.cache
def _uv_folder() -> str:
    try:
        return str(Path(find_uv_bin()).parent)
    except FileNotFoundError:
        return ""


def _has_home() -> bool:
    """A container gives "/" to a user that it does not know. A read-only home counts, for its settings."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path's raises for such a user)
    if not home.is_absolute():
        return False
    nearest = next(each for each in (home, *home.parents) if os.path.exists(each))  # noqa: PTH110
    return os.access(nearest, os.W_OK) or (nearest == home and home != home.parent)


def _allowed(name: str, value: str) -> bool:
    if name in _OTEL_ALLOWED:
        return not (name.endswith("_ENDPOINT") and ("@" in value or "?" in value))
    return name in _ALLOWED or name.startswith("LC_")
