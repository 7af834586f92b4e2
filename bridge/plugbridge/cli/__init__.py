"""The command line. Each command names the function that does its work."""

import gc
import os
import signal
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

_SOURCES = click.argument("sources", nargs=-1, metavar="[SOURCE]...")
_FROM = click.option(
    "--from",
    "sources",
    multiple=True,
    metavar="SOURCE",
    help="A TOML file or a Python plugin file; may be repeated.  [default: ./plugbridge.toml]",
)
_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs to read.")
_URL = click.option(
    "--url", metavar="URL", help="Ask a running bridge, with the token in PLUGBRIDGE_TOKEN if it wants one."
)


def _set_option(which: str = "") -> Callable[[Any], Any]:
    return click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="NAME=VALUE",
        help=f"Give a plugin a setting, such as limits.rows=10; may be repeated. {which}"
        "For a secret, write 'NAME=${VARIABLE}' or 'NAME=${file:PATH}', since others can see arguments.",
    )


_SET = _set_option("If several plugins take settings, write PLUGIN:NAME=VALUE. ")


class BadUsage(click.ClickException):
    """Reported without the usage text, which would bury the message."""

    exit_code = 2


def _run(function: str, options: dict[str, Any]) -> None:
    """Imports the function's module only now, so that `--help` is instant."""
    from plugbridge.config import ConfigError

    if options.get("url") is not None and options.get("sources"):
        raise click.UsageError("Give --url or a SOURCE, not both: a running bridge has its own plugins.")
    if options.get("url") is not None and options.get("assignments"):
        raise click.UsageError("Give --url or --set, not both: a running bridge has its own settings.")
    try:
        resolve_name(f"{__name__}.{function}")(**options)
    except ConfigError as error:
        raise BadUsage(str(error)) from None


def _serve(options: dict[str, Any]) -> None:
    """SIGHUP would end a bridge that is still loading, so it is noted until the bridge can reload."""
    hangups: set[int] = set()
    signal.signal(signal.SIGHUP, lambda number, frame: hangups.add(number))
    _run("serve:serve", options | {"hangups": hangups})


def _log_level(default: str) -> Callable[[Any], Any]:
    def configure(context: click.Context, option: click.Parameter, level: str) -> None:
        from plugbridge.telemetry import log

        log.configure(level)

    def choose_format(context: click.Context, option: click.Parameter, format: str) -> None:
        from plugbridge.telemetry import log

        if format == "json":
            log.use_json()

    format_option = click.option(
        "--log-format",
        type=click.Choice(["text", "json"], case_sensitive=False),
        default="text",
        show_default=True,
        callback=choose_format,
        expose_value=False,
        is_eager=True,  # So that a mistake in another option is reported in this format.
        help="With json, each line on stderr is one JSON object.",
    )
    level_option = click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default=default,
        show_default=True,
        callback=configure,
        expose_value=False,
        help="The least that the bridge and its plugins log to stderr.",
    )
    return lambda command: level_option(format_option(command))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="plugbridge", message="%(package)s %(version)s")
def main() -> None:
    """Serve plugins in any language, MCP servers, and gRPC and REST services from one MCP endpoint.

    A SOURCE is a TOML file (default: ./plugbridge.toml) or a Python plugin file. Later sources
    override earlier ones key by key.

    \b
    Try:
      plugbridge list notes.py
      plugbridge call notes__search '{"keyword": "milk"}' --from notes.py
      plugbridge serve notes.py
    """
    from plugbridge.cli.installation import check_installation

    check_installation()


@main.command()
@_SOURCES
@click.option(
    "--http", metavar="[HOST:]PORT", help="Serve Streamable HTTP at /mcp. HOST defaults to 127.0.0.1."
)
@click.option("--watch", is_flag=True, help="Reload when the configuration or a plugin's source changes.")
@click.option("--toolset", metavar="NAME", help="On stdio, serve only this toolset.")
@click.option("--console", is_flag=True, help="With --http, serve the console at /console.")
@_log_level("info")
def serve_command(console: bool, **options: Any) -> None:
    """Serve the plugins to MCP clients, on stdio or HTTP.

    A SOURCE is a TOML file (default: ./plugbridge.toml) or a Python plugin file. SIGHUP reloads them.
    """
    # Imports leave little garbage, so the collector is off for a quicker start. Serving turns it on again.
    gc.set_threshold(0)
    _serve(options | {"console": "on" if console else "off"})


@main.command()
@_SOURCES
@click.option(
    "--http",
    metavar="[HOST:]PORT",
    default="0",
    help="Serve here, so that a client's entry outlasts a restart.  [default: a free port of 127.0.0.1]",
)
@_SET
@_log_level("info")
def dev_command(**options: Any) -> None:
    """Try the plugins in the console, reloading as you edit.

    It prints the console's link, and the URL for your own MCP client. The console shows the arguments
    and results of every client's recent calls, which are kept in memory.
    """
    _serve(options | {"watch": True, "toolset": None, "console": "dev"})


@main.command()
@_SOURCES
@_URL
@click.option("--toolset", metavar="NAME", help="Show one toolset, and the bytes that a model pays for it.")
@_SET
@_JSON
@_log_level("warning")
def list_command(**options: Any) -> None:
    """Show what is published, and what is left out and why.

    Exits 1 if a plugin does not start, or a restriction names something that does not exist.
    """
    _run("list:show", options)


@main.command()
@click.argument("words", nargs=-1, metavar="[SOURCE]... [PLUGIN]")
@_log_level("warning")
def settings_command(**options: Any) -> None:
    """Print the settings that plugins take, as TOML to paste.

    It starts each plugin, or that one, to ask it. What is wrong with the present settings goes to stderr.
    Exits 1 if a plugin does not answer.
    """
    _run("settings:show", options)


@main.command()
@click.argument("tool")
@click.argument("arguments", default="{}", metavar="[JSON]")
@_FROM
@_URL
@_set_option("It goes to the plugin whose prefix TOOL has, unless you write PLUGIN:NAME=VALUE. ")
@click.option(
    "--debug",
    is_flag=True,
    help="Give the plugin the terminal, with no deadline and no health probes, so that breakpoint() works.",
)
@_JSON
@_log_level("warning")
def call_command(**options: Any) -> None:
    """Call one tool, with live progress.

    JSON is the object of arguments, or - to read it from stdin. The result goes to stdout and
    progress to stderr. Exits 1 if the tool fails.
    """
    _run("call:call_tool", options)


@main.command()
@click.argument("uri")
@_FROM
@_URL
@_JSON
@_log_level("warning")
def read_command(**options: Any) -> None:
    """Print one resource. Exits 1 if it cannot be read."""
    _run("call:read_resource", options)


@main.command()
@_SOURCES
@click.option(
    "--check", is_flag=True, help="Write nothing: print the differences, and exit 1 if there are any."
)
@_log_level("warning")
def lock_command(**options: Any) -> None:
    """Record all that the plugins tell a model.

    It writes plugbridge.lock, beside the configuration. With `locked = true`, whatever is new or
    changed since then is withheld. Exits 1, and writes nothing, if a plugin does not start.
    """
    _run("lock:lock", options)


@main.command()
@_SOURCES
def validate_command(**options: Any) -> None:
    """Check the configuration and the lock, and start nothing.

    It needs no secret, and says which variables the bridge will need. Exits 2 for what `serve` would refuse,
    and 1 for a name that matches nothing.
    """
    _run("validate:validate", options)


@main.command()
@_SOURCES
@_log_level("info")
def fetch_command(**options: Any) -> None:
    """Fetch packages and dependencies ahead of time.

    The bridge then starts with no network, as in an image. This starts no plugin, and needs none of
    their secrets. Exits 1 if anything could not be fetched.
    """
    _run("fetch:fetch", options)


@main.command()
@click.argument(
    "client", type=click.Choice(["claude", "claude-desktop", "codex", "cursor", "gemini", "vscode"])
)
@_SOURCES
@click.option("--url", metavar="URL", help="Connect to this running bridge, so that clients share it.")
def client_config_command(**options: Any) -> None:
    """Print a desktop client's entry for this bridge.

    Its paths are absolute, since such apps have their own working directory and PATH. With --url, the
    entry refers to PLUGBRIDGE_TOKEN if that is set, and never holds its value.
    """
    _run("client_config:print_entry", options)


@main.command()
@click.argument("file", type=click.Path(path_type=Path))
def import_command(**options: Any) -> None:
    """Print entries for a desktop client's MCP servers.

    FILE is the configuration of Claude, Cline, Codex, Cursor, Gemini CLI, opencode, VS Code, Windsurf
    or Zed. Credentials become ${VARIABLES}, which stderr names. Exits 1 if a server could not be converted.

    \b
    Try:
      plugbridge import .vscode/mcp.json >> plugbridge.toml
    """
    _run("import_:import_servers", options)


_FILE = click.option(
    "--file",
    "file_name",
    metavar="FILE",
    default="plugbridge.toml",
    show_default=True,
    help="The file to change.",
)


@main.command()
@click.argument("source")
@click.option("--yes", is_flag=True, help="Accept all that it asks for, and ask nothing.")
@_set_option()
@click.option("--id", metavar="ID", help="The plugin's id.  [default: the package's name]")
@click.option("--sha256", metavar="HASH", default="", help="Refuse a package that has another hash.")
@click.option("--no-sandbox", is_flag=True, help="Trust it with all that the bridge's user can reach.")
@_FILE
@_log_level("warning")
def add_command(**options: Any) -> None:
    """Add a package, or change to another version of it.

    SOURCE is the path or HTTPS URL of a package or an MCPB bundle. It shows what that offers and asks for,
    and runs none of its code. With no terminal and no --yes, it changes nothing and exits 1.
    """
    _run("add:add", options)


@main.command()
@click.argument("id")
@_FILE
def remove_command(**options: Any) -> None:
    """Remove a plugin's entry, and say what data it leaves behind."""
    _run("add.remove:remove", options)


@main.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--lang", "language", required=True, type=click.Choice(["python", "typescript", "go", "rust", "java"])
)
def new_command(**options: Any) -> None:
    """Write a working plugin, with its plugbridge.toml. No file is ever overwritten."""
    _run("project:new_plugin", options)


@main.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
@_set_option("It serves only to start the plugin, and is not packed. ")
@_log_level("warning")
def pack_command(**options: Any) -> None:
    """Build a plugin, and write it to DIR/NAME-VERSION.zip.

    DIR/plugbridge-package.toml says what goes in. The plugin is started from those files alone, and
    what it offers becomes the package's manifest.
    """
    _run("pack:pack", options)


@main.command()
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--with",
    "packages",
    multiple=True,
    metavar="PACKAGE",
    help="Add a package, such as pytest; may be repeated.",
)
@_log_level("info")
def run_command(**options: Any) -> None:
    """Run a command in a Python plugin's environment.

    That has the kit, and the dependencies in SCRIPT's `# /// script` block. The exit code is the command's.

    \b
    Try:
      plugbridge run notes.py --with pytest -- pytest
    """
    _run("run:run_command", options)


@main.group()
def kit_group() -> None:
    """Manage a project's copy of its language's kit."""


@kit_group.command()
@click.argument("project", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
def update_command(**options: Any) -> None:
    """Replace DIR/plugbridge-kit with the kit of this plugbridge.

    Exits 1, and changes nothing, if that folder was edited.
    """
    _run("project:update_kit", options)


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option(
    "--address", metavar="ADDR", help="Check a plugin that is already running, at host:port or unix:/path."
)
@click.option(
    "--samples",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A JSON list of calls to make. Without it, none of the plugin's tools is run.",
)
@_set_option()
@click.option(
    "--pass-env",
    metavar="NAME",
    multiple=True,
    help="Pass on this variable of your shell, as pass_env does. May be repeated.",
)
@click.option("--transport", type=click.Choice(["unix", "tcp"]), help="Try only this one.  [default: both]")
@click.option("--tls-ca", type=_PEM, help="With --address: the authority of the plugin's certificate.")
@click.option("--tls-cert", type=_PEM, help="With --address: a client certificate, for mutual TLS.")
@click.option("--tls-key", type=_PEM, help="Its key.")
@click.option(
    "--tls-server-name", metavar="NAME", help="The name in the plugin's certificate, if not ADDR's."
)
@_JSON
@_log_level("warning")
def check_command(**options: Any) -> None:
    """Test a plugin against the contract, and suggest fixes.

    COMMAND starts the plugin; a lone .py file is run by the bridge's Python. Exits 1 if a duty is broken.
    """
    # gRPC's core logs the TLS refusal that one case provokes as corruption. It reads this when it starts.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    _run("check:check_plugin", options)


@main.command()
@click.argument("url")
@_JSON
def status_command(**options: Any) -> None:
    """Show the plugins and instances of a running bridge.

    Exits 1 unless every plugin is ready or idle. A token, if the bridge wants one, is read from
    PLUGBRIDGE_TOKEN. Only an admin's shows the instances of other users.
    """
    _run("status:show", options)


@main.command()
@click.argument("url")
@click.argument("plugin")
@click.option("--user", help="Whose instance, if the plugin has one for each user.")
@click.option("--tenant", help="Whose instance, or the user's tenant.  [default with --user: default]")
def stop_command(**options: Any) -> None:
    """Stop one instance of a plugin on a running bridge.

    Its running calls fail, and what it has in memory is lost. The next call starts a new one. An admin's
    token or key is read from PLUGBRIDGE_TOKEN. Exits 1 if no bridge says that it had the instance.
    """
    _run("stop:stop", options)


@main.command()
@click.argument("name", required=False)
@_SOURCES
@_URL
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(0, 65535),
    help="Where an OAuth provider sends the browser back.  [default: 8000]",
)
@click.option("--paste", is_flag=True, help="Give a key, although the credential has OAuth.")
@click.option("--remove", is_flag=True, help="Remove NAME, or with --user all of that user's.")
@click.option("--user", help="With --remove: whose. With --url, it needs an admin's token or key.")
@click.option("--tenant", help="That user's tenant.  [default: default]")
@_log_level("warning")
def connect_command(**options: Any) -> None:
    """Connect your own credential, or with no NAME list them.

    A key is asked for, or read from stdin. For OAuth, a browser opens. Without --url it acts for the
    bridge's own user, who calls on stdio, and a running bridge picks that up. With --url it acts for the
    token's user.
    """
    _run("connect:connect", options)


@main.command()
@click.argument("places", nargs=-1, metavar="[URL | SOURCE...]")
@click.option("--grant", metavar="ID", help="Let that call run, once.")
@click.option("--deny", metavar="ID", help="Refuse that call.")
@_JSON
@_log_level("warning")
def approvals_command(**options: Any) -> None:
    """Show or decide the calls that wait for an admin.

    A URL is a running bridge's, and its admin token or key is read from PLUGBRIDGE_TOKEN. With a SOURCE
    it works on the stored state, which serves a bridge on stdio too.
    """
    _run("approvals:approvals", options)


@main.command()
@_SOURCES
@click.option("--user", help="Only this user's calls.")
@click.option("--tenant", help="Only this tenant's calls.")
@click.option("--tool", metavar="PATTERN", help="Only names that match, such as 'db__*'.")
@click.option("--since", metavar="DURATION", help="Only calls this recent, such as 15m or 2d.")
@click.option("--failed", is_flag=True, help="Only calls that failed or were refused.")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1, 1_000_000),
    default=100,
    show_default=True,
    help="The most calls to show.",
)
@_JSON
@_log_level("warning")
def history_command(**options: Any) -> None:
    """Show the calls that [history] has recorded, newest first. It starts no plugin."""
    _run("history:show", options)


@main.group()
def token_group() -> None:
    """Make tokens for callers over HTTP."""


@token_group.command("new")
@click.option("--user", required=True, help="Who the token stands for.")
@click.option("--tenant", default="default", show_default=True, help="The tenant that they belong to.")
@click.option("--scope", "scopes", multiple=True, help="A scope besides mcp; may be repeated.")
@click.option("--toolset", "toolsets", multiple=True, help="Confine it to this toolset; may be repeated.")
@click.option("--expires", metavar="DURATION", help="Such as 12h or 90d.  [default: never]")
def new_token_command(**options: Any) -> None:
    """Print a new token on stderr, and its entry for the configuration on stdout.

    \b
    Try:
      plugbridge token new --user ci --expires 90d >> plugbridge.toml
    """
    _run("token:new_token", options)


@main.command()
@_SOURCES
@click.option("--all", "everything", is_flag=True, help="Past periods too.")
@_JSON
@_log_level("warning")
def usage_command(**options: Any) -> None:
    """Show who has spent what in this period."""
    _run("usage:show", options)
