# Build from the root of a clone: docker build -f deploy/Dockerfile -t plugbridge .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY bridge bridge
COPY proto proto
COPY python_plugin_kit python_plugin_kit
COPY typescript_plugin_kit typescript_plugin_kit
COPY go_plugin_kit go_plugin_kit
COPY rust_plugin_kit rust_plugin_kit
COPY java_plugin_kit java_plugin_kit
RUN python -m venv /opt/plugbridge && /opt/plugbridge/bin/pip install --no-cache-dir '.[llm]'

FROM python:3.13-slim
# The bridge is no init, and a plugin's orphans need one to reap them.
# bubblewrap makes plugins' sandboxes, given the container options in docs/operators/sandbox.md.
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap tini && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/plugbridge /opt/plugbridge
ENV PATH=/opt/plugbridge/bin:$PATH
# The configuration's folder is usually read-only. With no [state] url, set [state] dir = "/var/lib/plugbridge"
# and file = "/var/lib/plugbridge/spending.sqlite", and mount a named volume here to keep them.
RUN install -d -o 10001 /var/lib/plugbridge
VOLUME /var/lib/plugbridge
# The user has no home. Scripts' environments go here, with the packages and Pythons that uv downloads.
# So do plugins' packages. An image that is built on this one can fill it with `plugbridge fetch`.
RUN install -d -o 10001 /var/cache/plugbridge
ENV XDG_CACHE_HOME=/var/cache/plugbridge UV_PYTHON_INSTALL_DIR=/var/cache/plugbridge/python
# Each launched MCP server works in a folder here, apart from the bridge's state. The home that the bridge
# makes for them, with what uvx downloads, is here too. A named volume keeps them.
RUN install -d -o 10001 /var/lib/plugbridge-servers
VOLUME /var/lib/plugbridge-servers
ENV XDG_STATE_HOME=/var/lib/plugbridge-servers
USER 10001
EXPOSE 8000
# Run it with --stop-timeout 30. Docker's 10 s leave no time to stop the plugins after shutdown_grace.
ENTRYPOINT ["tini", "--", "plugbridge"]
CMD ["serve", "/etc/plugbridge/plugbridge.toml", "--http", "0.0.0.0:8000", "--watch"]
