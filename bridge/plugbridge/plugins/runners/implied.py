"""What a plugin's other keys and its environment give its sandbox, with no grant. Each comes with why."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from plugbridge.config.plugins import LaunchedPlugin
from plugbridge.config.sandbox import destinations_of

_COLLECTOR = re.compile(r"OTEL_EXPORTER_OTLP_(\w+_)?ENDPOINT")
_CERTIFICATES = re.compile(r"SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|OTEL_\w+_CERTIFICATE")
_USUAL_GRPC_COLLECTOR = "localhost:4317"
_USUAL_HTTP_COLLECTOR = "localhost:4318"
_SERVICE = "the service that it calls"


def implied_hosts(config: LaunchedPlugin, environment: Mapping[str, str], gateway: str) -> dict[str, str]:
    hosts = dict.fromkeys(config.services, _SERVICE)
    if config.llm:
        hosts[gateway] = "the LLM gateway"
    return {
        host: why
        for host, why in (_collectors(environment) | hosts).items()
        if why == _SERVICE or _is_host(host)
    }


def _collectors(environment: Mapping[str, str]) -> dict[str, str]:
    hosts = {host_of(url): name for name, url in environment.items() if _COLLECTOR.fullmatch(name)}
    for signal in "TRACES", "METRICS", "LOGS":
        exporter, protocol = f"OTEL_{signal}_EXPORTER", _otlp_setting(environment, signal, "PROTOCOL")
        if "otlp" in environment.get(exporter, "").lower() and not _otlp_setting(
            environment, signal, "ENDPOINT"
        ):
            # With no protocol set, libraries differ in which they use.
            if protocol in ("", "grpc"):
                hosts.setdefault(_USUAL_GRPC_COLLECTOR, exporter)
            if protocol != "grpc":
                hosts.setdefault(_USUAL_HTTP_COLLECTOR, exporter)
    return hosts


def _otlp_setting(environment: Mapping[str, str], signal: str, name: str) -> str:
    own, shared = f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return environment.get(own, "").strip() or environment.get(shared, "").strip()


def host_of(url: str) -> str:
    """With its port, or else that of its scheme. gRPC's endpoints may have no scheme. Empty if malformed."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"https://{url.strip()}")
        host = parts.netloc.rpartition("@")[2]
        return host if parts.port else f"{host}:{80 if parts.scheme == 'http' else 443}"
    except ValueError:
        return ""


def certificates(environment: Mapping[str, str]) -> dict[Path, str]:
    named = {Path(value): name for name, value in environment.items() if _CERTIFICATES.fullmatch(name)}
    return {path: name for path, name in named.items() if path.is_absolute()}


def own_paths(config: LaunchedPlugin) -> dict[Path, str]:
    """The plugin sees these even if they are hidden from other sandboxes, as a TLS key is."""
    return dict.fromkeys(config.own_files, "its package" if config.unpacked else "its other keys name it")


def _is_host(text: str) -> bool:
    try:
        destinations_of(text)
    except ValueError:
        return False
    return True
