"""Real MCP servers at pinned versions, started with `npx` and `uvx` as people start them.

Each is installed once, into .tools. A program that is given `account(folder)` finds it there, offline.
"""

import fcntl
import functools
import json
import os
import subprocess
from pathlib import Path

from uv import find_uv_bin

from harness import ROOT
from harness.bridge import plugbridge
from harness.programs import environment, needs, needs_node_22

INSTALLED = (ROOT / ".tools/mcp-servers").resolve()
PACKAGES = {
    "filesystem": ("npx", "@modelcontextprotocol/server-filesystem@2026.8.31"),
    "memory": ("npx", "@modelcontextprotocol/server-memory@2026.8.31"),
    "sequential-thinking": ("npx", "@modelcontextprotocol/server-sequential-thinking@2026.8.31"),
    "everything": ("npx", "@modelcontextprotocol/server-everything@2026.8.31"),
    "git": ("uvx", "mcp-server-git@2026.10.19"),
    "time": ("uvx", "mcp-server-time@2026.10.19"),
    "playwright": ("npx", "@playwright/mcp@0.0.86"),
    # These three are only ever listed, by the benchmark.
    "fetch": ("uvx", "mcp-server-fetch@2026.10.24"),
    "github": ("npx", "@modelcontextprotocol/server-github@2025.4.8"),
    "slack": ("npx", "@modelcontextprotocol/server-slack@2025.4.25"),
}
# With no name to resolve, Chromium cannot call its makers, as it tries to at every start.
LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


def command(name, *arguments):
    """Installs the server if need be."""
    launcher, package = PACKAGES[name]
    _install(launcher, package)
    options = _browser_options() if name == "playwright" else []
    return [launcher, *(["-y"] if launcher == "npx" else []), package, *options, *map(str, arguments)]


def node_modules(name, version):
    """Installs an npm package if need be. The folder has it and what it depends on."""
    _install("npx", f"{name}@{version}")
    for project in INSTALLED.glob("npm/_npx/*/package.json"):
        if json.loads(project.read_text())["dependencies"] == {name: f"^{version}"}:
            return project.parent / "node_modules"
    raise AssertionError(f"npm did not install {name} {version}")


def entry(name, *arguments, **env):
    """As a desktop client's configuration has it."""
    launcher, *words = command(name, *arguments)
    return {"command": launcher, "args": words} | ({"env": env} if env else {})


def imported(servers, folder, env):
    """Converts these entries with `plugbridge import`. Returns the entry that starts a bridge on them."""
    desktop, config = folder / "claude_desktop_config.json", folder / "plugbridge.toml"
    desktop.write_text(json.dumps({"mcpServers": servers}))
    config.write_text(_output("import", desktop, env=env))
    return json.loads(_output("client-config", "claude-desktop", config, env=env))["mcpServers"]["plugbridge"]


def account(home):
    """The variables of a user whose home is this folder, which holds whatever the servers keep there."""
    (home / ".local/share/uv").mkdir(parents=True, exist_ok=True)
    (home / ".config/uv").mkdir(parents=True, exist_ok=True)
    if not (home / ".local/share/uv/tools").is_symlink():
        (home / ".local/share/uv/tools").symlink_to(INSTALLED / "uv")
    # uvx uses an installed tool only if that was installed with the same options.
    (home / ".config/uv/uv.toml").write_text("offline = true\ncompile-bytecode = true\n")
    # npm files what it has cached under the registry that it came from.
    (home / ".npmrc").write_text(
        f"offline=true\nupdate-notifier=false\ncache={INSTALLED / 'npm'}\nregistry={_npm_registry()}\n"
    )
    return {"HOME": str(home), "PATH": _path()}


def _output(*arguments, env):
    done = plugbridge(*arguments, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def _path():
    folders = Path(needs_node_22()).parent, Path(find_uv_bin()).parent, os.environ["PATH"]
    return os.pathsep.join(map(str, folders))


@functools.cache
def _npm_registry():
    return _run([needs("npm"), "config", "get", "registry"]).strip()


def _install(launcher, package):
    stamp = INSTALLED / f"{package.replace('/', '+')}.installed"
    (INSTALLED / "uv").mkdir(parents=True, exist_ok=True)
    with (INSTALLED / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists():
            return
        if launcher == "npx":
            cache = f"--cache={INSTALLED / 'npm'}"
            _run([needs("npm"), "exec", "--yes", "--no-audit", cache, f"--package={package}", "--call=true"])
        else:
            _run([find_uv_bin(), "tool", "install", "--quiet", "--force", "--compile-bytecode", package])
        stamp.touch()


def _run(words):
    env = {
        "PATH": _path(),
        "UV_TOOL_DIR": str(INSTALLED / "uv"),
        "UV_TOOL_BIN_DIR": str(INSTALLED / "bin"),
        "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR", str(ROOT / ".tools/uv-cache")),
    }
    return subprocess.run(
        words, env=environment(env), cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True, timeout=300
    ).stdout


@functools.cache
def _browser_options():
    """They choose the browser, and say nothing of where its profile or its output go."""
    settings, draft = INSTALLED / "playwright.json", INSTALLED / f"playwright.{os.getpid()}"
    draft.write_text(json.dumps({"browser": {"launchOptions": {"args": LOOPBACK_ONLY}}}))
    draft.replace(settings)
    # Chromium's sandbox does not start for root.
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
    return ["--headless", "--executable-path", needs("chromium"), "--config", str(settings), *sandbox]
