"""The console's frame and its view of plugins, in Chromium: failed loads, signing out, and setup."""

import json
import re
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from harness import MODERN
from harness.bridge import bearer, plugbridge, plugin, token
from harness.browser import link_of, shows
from harness.connect import connect
from harness.packages import GREETER, package_entry, write_package
from harness.programs import Program, eventually, free_port, needs
from harness.sites import Site
from plugins.hostile import MARKUP

VIEWS = "plugins", "tools", "resources", "prompts", "calls", "approvals", "spending"
ADMIN = ["mcp", "plugbridge:admin"]
ADAS_TOKEN = token("ada-secret", scopes=ADMIN)
SHOP = '''
import http.client, os
from pydantic import BaseModel, Field, SecretStr
from plugbridge_kit import Plugin

class Database(BaseModel):
    host: str
    password: SecretStr

class Settings(BaseModel):
    database: Database
    title: str = Field(description="What the shop is called")
    rows: int = 10

plugin = Plugin("shop", settings=Settings)

@plugin.tool
def fetch(url: str) -> int:
    """Asks the sandbox's proxy."""
    proxy = http.client.HTTPConnection(os.environ["http_proxy"].removeprefix("http://"), timeout=5)
    proxy.request("GET", url)
    return proxy.getresponse().status

plugin.run()
'''
PASSWORD, MISPLACED, KEY = "the-shops-password", "under-a-mistyped-key", "a-key-of-eves"


@pytest.fixture(scope="module")
def sites():
    with Site() as granted, Site() as refused:
        yield f"127.0.0.1:{granted.port}", f"127.0.0.1:{refused.port}"


@pytest.fixture(scope="module")
def config(tmp_path_factory, sites):
    needs("bwrap")
    folder = tmp_path_factory.mktemp("plugins")
    (folder / "shop.py").write_text(SHOP)
    return f"""
[state]
dir = "state"
[toolsets.shopping]
include = ["shop__*"]
[credentials.tracker]
[credentials.forge]
[plugins.shop]
python = "{folder}/shop.py"
credentials = ["tracker", "forge"]
sandbox.network = ["{sites[0]}"]
settings.title = {json.dumps(MARKUP)}
settings.database = {{ host = "db.test", password = "{PASSWORD}" }}
{package_entry("greeter", write_package(folder / "greeter.zip"))}
{plugin("h", "hostile")}
tools.drop.approve = "admin"
{ADAS_TOKEN}
{token("root-secret", scopes=ADMIN)}
{token("help-secret", scopes=ADMIN, toolsets=["shopping"])}
{token("eve-secret")}
"""


@pytest.fixture(scope="module")
def bridge(serve_for_module, config):
    return serve_for_module(config, flags=["--console"])


@pytest.fixture
def reload(bridge, config):
    """Reloads with one edit, which is undone after the test."""
    yield lambda old, new: bridge.reload(config.replace(old, new))
    bridge.reload(config)


@pytest.fixture
def signed_in(open_console, bridge):
    return lambda user, **options: open_console(f"{link_of(bridge)}#key={user}-secret", **options)


def test_dev_shares_a_bridge_with_a_client_and_every_view_tells_of_a_failed_load(open_console, tmp_path):
    source, config, port = tmp_path / "greeter.py", tmp_path / "plugbridge.toml", free_port()
    source.write_text(GREETER)
    config.write_text(settings := '[plugins.greeter]\npython = "greeter.py"\n')
    command = [sys.executable, "-m", "plugbridge", "dev", "--http", str(port)]
    with Program(command, {"XDG_STATE_HOME": str(tmp_path)}, cwd=tmp_path) as dev:
        url = re.search(r"--url (\S+)", dev.line_with("connect a client"))[1]
        assert url == f"http://127.0.0.1:{port}/mcp"
        assert "Hello" in plugbridge("call", "greeter__greet", "--url", url).stdout
        console = open_console(link_of(dev))
        notice, health = console.page.locator(".failures"), console.page.locator(".session .badge")
        console.go("calls")
        shows(console.view, "greeter__greet")

        source.write_text(GREETER.replace("def greet(", "def greet(("))
        for view in VIEWS:
            console.go(view)
            shows(notice, "Plugin greeter failed to load. Its old version still serves.", "SyntaxError")
            expect(health).to_have_text("Load failed")
        console.go("plugins")
        console.page.on("dialog", lambda dialog: dialog.accept())
        console.button("Stop").click()
        shows(console.view, "idle")
        assert plugbridge("call", "greeter__greet", "--url", url).returncode == 1
        shows(notice, "Plugin greeter failed to load. It serves nothing.")
        source.write_text(GREETER)
        expect(health).to_have_text("Connected")
        expect(notice).to_be_empty()

        config.write_text(f"{settings}replicaz = 2\n")
        shows(notice, "The configuration failed to load. The old one still serves", "replicaz")
        config.write_text(f'{settings}[plugins.new]\ncommand = ["false"]\n')
        shows(notice, "Plugin new failed to load. It serves nothing.")
        expect(notice).not_to_contain_text("configuration")
        console.page.goto("about:blank")


def test_the_badge_tells_of_a_start_a_reload_and_a_view_that_cannot_be_read(serve, open_console):
    stuck = plugin("p", "unruly", 'env.MODE = "never-listen"')
    bridge = serve(stuck, flags=["--console"])
    console = open_console(link_of(bridge))
    health = console.page.locator(".session .badge")
    expect(health).to_have_text("Not ready")
    bridge.reload(plugin("p", "good"))
    expect(health).to_have_text("Connected")
    bridge.config.write_text(stuck)
    bridge.request_reload()
    expect(health).to_have_text("Reloading")

    answer = {"error": "unavailable", "error_description": "The store is away."}
    console.page.route("**/admin/plugins", lambda route: route.fulfill(status=503, json=answer))
    expect(health).to_have_text("Out of date")
    shows(console.page.locator(".overlay"), "The store is away.")
    console.excuse("status of 503")


def test_dev_serves_other_machines_only_with_auth(tmp_path):
    (tmp_path / "greeter.py").write_text(GREETER)

    done = plugbridge("dev", tmp_path / "greeter.py", "--http", "0.0.0.0:0")

    assert done.returncode == 2 and "serves only on loopback" in done.stderr


def test_a_plugin_shows_its_settings_sandbox_package_and_who_has_connected(signed_in, bridge, sites):
    connect(bridge, "tracker", "eve-secret", key=KEY)
    bridge.client(MODERN, bearer("eve-secret")).call("shop__fetch", url=f"http://{sites[1]}/").value()
    console = signed_in("root", viewport={"width": 400, "height": 800})
    shows(console.page.get_by_role("article", name="greeter"), "Package greeter 1.0.0")

    console.go("plugins/shop")

    shows(console.view, "Show all")
    shows(console.field("Settings"), 'database.host "db.test"', "database.password •••••• hidden")
    shows(console.field("Settings"), "What the shop is called", "rows 10 (default)")
    shows(console.field("Sandbox"), f"Connect to {sites[0]}")
    shows(console.view.locator(".notice.warn"), "Hosts that its sandbox refused", sites[1])
    shows(console.field("Credentials"), "tracker eve", "forge Nobody")
    assert console.page.evaluate("document.documentElement.scrollWidth") <= 400
    for route in ("plugins", "credentials"):
        answer = bridge.get(f"/admin/{route}", **bearer("root-secret"))[1]
        assert PASSWORD not in answer and KEY not in answer


def test_a_mistake_stands_beside_its_key_and_a_confined_admin_learns_none_of_it(signed_in, bridge, reload):
    console = signed_in("root", viewport={"width": 800, "height": 800})
    shows(console.view, "3 of 3 ready")

    reload("settings.title", f'settings.rows = "many"\nsettings.pasword = "{MISPLACED}"\nsettings.title')

    console.link("Its output and settings").click()
    card = console.page.get_by_role("article", name="shop")
    shows(card, "old version", "2 mistakes", "the version that failed to load")
    shows(card.get_by_role("row", name=re.compile("^rows")), '"many"', "must be a whole number")
    shows(card.get_by_role("row", name="pasword"), "hidden", "unknown")
    assert MISPLACED not in console.page.content()
    assert console.page.evaluate("document.documentElement.scrollWidth") <= 800

    def as_confined(route):
        return json.loads(bridge.get(f"/admin/{route}", **bearer("help-secret"))[1])

    (shop,), (failure,) = as_confined("plugins")["plugins"], as_confined("bridge")["failures"]
    assert (shop["settings"], shop["sandbox"], failure["reason"]) == ([], None, "the bridge's log says why")
    assert as_confined("credentials")["error"] == "permission_denied"


def seen_everything(console, bridge):
    """Leaves the word "payroll" in several views, and in the address bar."""
    bridge.client(MODERN, bearer("eve-secret")).call("h__drop", table="payroll").error()
    console.go("approvals")
    shows(console.view, "payroll")
    console.go("tools/h__echo")
    console.field("text").fill("payroll")
    console.go("calls?user=payroll")


def holds_nothing(console):
    typed = console.page.locator("input, textarea").evaluate_all("all => all.map(each => each.value)")
    stored = console.page.evaluate("JSON.stringify(sessionStorage)")
    return not re.search("payroll|h__", f"{console.page.content()} {console.page.url} {typed} {stored}")


@pytest.mark.parametrize(
    "edit",
    [(ADAS_TOKEN, ""), ("[state]", '[auth]\nblocked_users = ["ada"]\n[state]')],
    ids=["revoked", "blocked"],
)
def test_a_refusal_clears_everything(signed_in, bridge, reload, edit):
    console = signed_in("ada")
    seen_everything(console, bridge)

    reload(*edit)

    shows(console.view, "The bridge refuses that")
    expect(console.field("Link or token")).to_be_focused()
    assert holds_nothing(console)
    console.page.keyboard.type("help-secret\n")
    shows(console.page.locator(".identity"), "help")
    assert holds_nothing(console)
    console.excuse("status of 40[13]")


def test_a_late_answer_brings_nothing_back(signed_in, bridge):
    console = signed_in("root")
    seen_everything(console, bridge)
    late, held = bridge.get("/admin/approvals", **bearer("root-secret"))[1], []
    console.page.route("**/admin/approvals*", lambda route: held.append(route), times=1)
    console.go("approvals")
    eventually(lambda: console.page.title() and held)  # Playwright hears only while it is called.
    console.button("Sign out").click()
    held[0].fulfill(body=late, content_type="application/json")
    shows(console.view, "Sign in")
    assert holds_nothing(console)


def test_another_admins_link_clears_everything(signed_in, bridge):
    console = signed_in("root")
    seen_everything(console, bridge)

    console.page.goto(f"{console.address}#key=help-secret")

    shows(console.page.locator(".identity"), "help")
    assert holds_nothing(console)


def test_signing_out_needs_no_bridge_and_no_mouse(signed_in, bridge):
    console = signed_in("root", viewport={"width": 400, "height": 800})
    seen_everything(console, bridge)
    console.page.context.set_offline(True)
    shows(console.page.locator(".session"), "Offline")
    assert console.page.evaluate("document.documentElement.scrollWidth") <= 400

    console.link("Spending").focus()
    console.page.keyboard.press("Tab")
    console.page.keyboard.press("Enter")

    expect(console.field("Link or token")).to_be_focused()
    assert holds_nothing(console) and console.page.evaluate("sessionStorage.length") == 0
    console.page.keyboard.type("help-secret\n")
    shows(console.page.locator(".overlay"), "Lost the bridge")
    assert urlsplit(console.page.url).path == "/console"
    console.page.context.set_offline(False)
    shows(console.page.locator(".identity"), "help")
    console.excuse("net::")


def test_the_keyboard_keeps_its_place_through_refreshes_and_links(signed_in):
    console = signed_in("root")
    card = console.page.get_by_role("article", name="shop")
    summary = card.locator("summary", has_text="Credentials")
    summary.press("Enter")
    shows(card, "forge Nobody")
    expect(summary).to_be_focused()

    card.get_by_role("link", name="shop").press("Enter")
    shows(console.view, "Show all")
    expect(card.get_by_role("link", name="shop")).to_be_focused()

    card.get_by_role("link", name="Calls").press("Enter")
    expect(console.page.get_by_role("main")).to_be_focused()
