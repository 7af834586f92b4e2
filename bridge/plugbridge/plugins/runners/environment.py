"""What a launched plugin inherits, so that the bridge's credentials do not reach it by accident."""

import logging
import os
from urllib.parse import unquote

from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.telemetry.log import log

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_ALLOWED = frozenset(
    (
        *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE", "TMPDIR", "TEMP", "TMP"),
        *_PROXIES,
        *(name.upper() for name in _PROXIES),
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
    # Python holds back what is printed to a pipe, and a crash would lose it.
    own = {"PYTHONUNBUFFERED": "1"}
    if not config.on_stdio:  # An MCP server knows nothing of the contract's variables.
        own["PLUGBRIDGE_LOG_LEVEL"] = logging.getLevelName(log.getEffectiveLevel()).lower()
    return {**own, **inherited, **config.launch_env}


def _allowed(name: str, value: str) -> bool:
    if name in _OTEL_ALLOWED:
        return not (name.endswith("_ENDPOINT") and ("@" in value or "?" in value))
    return name in _ALLOWED or name.startswith("LC_")
