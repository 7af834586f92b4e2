"""The console, in Chromium, against real plugins that put markup wherever they can."""

import functools
import json
import re
import subprocess
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from mcp.shared.inbound import decode_header_value
from playwright.sync_api import expect

from harness import MODERN, ROOT
from harness.bridge import bearer, plugin, token
from harness.browser import link_of, shows
from harness.programs import Program, eventually, free_port
from plugins.hostile import BIG, MARKUP

STATIC = "plugbridge/admin/console/static"
CONFIG = f"""
[state]
dir = "state"
file = "spending.sqlite"
[history]
arguments = true
[tasks]
wait = "200ms"
[toolsets.echoes]
include = ["h__echo"]
[budget]
per_user = {{ cost = 1 }}
{plugin("h", "hostile")}
schemas = "verbatim"
tools.drop.approve = "admin"
tools.send.approve = "caller"
tools.send.cost = 0.25
tools.large.preview = "2KB"
{plugin("fragile", "hostile", "breaker = { failures = 1, cooldown = '10m' }")}
{plugin("own", "hostile", 'instance_per = "user"')}
{token("root-secret", scopes=["mcp", "plugbridge:admin"])}
{token("help-secret", scopes=["mcp", "plugbridge:admin"], toolsets=["echoes"])}
{token("eve-secret", f"eve{MARKUP}", tenant=f"acme{MARKUP}")}
"""
OPEN = f"""
[state]
dir = "state"
{plugin("h", "hostile")}
tools.drop.approve = "admin"
"""
SHOP = """
from typing import Annotated, Literal
from pydantic import Field
from plugbridge_kit import Plugin

plugin = Plugin("shop")
Ratio = Annotated[Literal[0.5, 1.5] | None, Field(description="How much")]

@plugin.tool
def pick(size: Literal[1, 9007199254740993], floors: list[Literal[1, 2]], ratio: Ratio = None) -> dict:
    return dict(size=size, floors=floors, ratio=ratio)

plugin.run()
"""


@pytest.fixture(scope="module")
def bridge(serve_for_module):
    return serve_for_module(CONFIG, flags=["--console"])


@pytest.fixture(scope="module")
def eve(bridge):
    return bridge.client(MODERN, bearer("eve-secret", X_Correlation_Id=MARKUP, X_Llm_Session=MARKUP))


@pytest.fixture
def console(open_console, bridge):
    return open_console(f"{link_of(bridge)}#key=root-secret")


def value_in(console):
    return json.loads(console.result.get_by_role("group", name="Value").inner_text())


def test_plugins_show_restarts_breakers_output_and_what_is_left_out(console, eve):
    eve.call("fragile__fail").error()
    eve.call("fragile__crash").error()

    card = console.page.get_by_role("article", name="fragile")
    card.get_by_role("link", name="fragile").click()

    shows(card, "Restarts 1", "Replicas ready 1 of 1", "process ", f"1 {MARKUP}")
    shows(card.locator(".notice.bad"), "Open breakers", f"fragile__crash for tenant acme{MARKUP}")
    shows(card.locator(".notice.warn"), "Left out", "broken (tool)")
    shows(card.get_by_role("group", name="Recent output"), f"printed {MARKUP}⟨U+202E⟩")


def test_an_admin_sees_whose_each_instance_is_and_stops_one(console, bridge, eve):
    card = console.page.get_by_role("article", name="own")
    card.get_by_role("link", name="own").click()
    shows(card, "idle", "Instances 0 of at most 50", "None is running")
    for client in (eve, bridge.client(MODERN, bearer("root-secret"))):
        client.call("own__fail").error()
    shows(card.get_by_role("group", name="Recent output"), f"(for acme{MARKUP}/eve{MARKUP}) printed")
    console.page.on("dialog", lambda dialog: dialog.accept())
    rows = console.field("Instances").get_by_role("row")

    rows.filter(has_text=f"eve{MARKUP}").get_by_role("button", name="Stop").click()

    shows(console.page.locator(".overlay"), f"Stopping own for eve{MARKUP} (acme{MARKUP})")
    shows(card, "Instances 1 of at most 50")
    shows(rows.last, "root", "process ", "ready")


def test_a_search_has_a_link_and_a_tool_shows_what_a_model_is_told(console):
    console.link("Tools").first.click()
    console.field("Search tools").fill("h__ arguments BACK")
    console.page.reload()

    expect(console.field("Tools").get_by_role("link")).to_have_count(1)
    console.field("Tools").get_by_role("link").click()
    console.view.locator("summary", has_text=re.compile(r"^Input schema [\d.]+ K?B$")).click()
    shows(
        console.view, f"Title {MARKUP}", f"About {MARKUP}", f"Named {MARKUP}", "read-only", f"default {BIG}"
    )
    shows(console.field("Input schema"), f'"default": {BIG}')


def test_every_page_of_a_long_list_is_read(open_console, serve):
    bridge = serve(f'[state]\ndir = "state"\n{plugin("good")}', flags=["--console"])
    client = bridge.client().listen()
    for name in "abc":
        client.call("good__toggle", name=f"big_{name}", on=True, size=3_000_000).value()
    eventually(lambda: "nextCursor" in client.request("tools/list").result())

    console = open_console(link_of(bridge))
    console.go("tools")

    shows(console.field("Tools"), "good__big_a", "good__big_c", "good__whoami")


def test_a_form_sends_each_kind_of_value_exactly(console):
    console.go("tools/h__echo")
    console.field("size").select_option(str(BIG + 2))
    console.field("loud").select_option("false")
    console.field("tags").get_by_label(MARKUP).check()
    typed = {"count": str(-BIG), "ratio": "0.1", "city": "Oslo", "rows": f"[{BIG}]", "__proto__": "p"}
    with console.page.expect_request(lambda request: request.headers.get("mcp-name") == "h__echo") as sent:
        console.run("h__echo", text=f" é{MARKUP}", **typed)

    assert decode_header_value(sent.value.headers["mcp-param-text"]) == f" é{MARKUP}"
    assert sent.value.headers["mcp-param-count"] == str(-BIG)
    assert value_in(console) == {
        "text": f" é{MARKUP}",
        "count": -BIG,
        "ratio": 0.1,
        "size": BIG + 2,
        "loud": False,
        "tags": [MARKUP],
        "place": {"city": "Oslo"},
        "rows": [BIG],
        "__proto__": "p",
    }


def test_numbers_that_the_portable_form_only_describes_are_still_a_choice(open_console, tmp_path):
    source = tmp_path / "shop.py"
    source.write_text(SHOP)
    command = [sys.executable, "-m", "plugbridge", "dev", source]
    with Program(command, {"XDG_STATE_HOME": str(tmp_path)}, cwd=tmp_path) as dev:
        console = open_console(link_of(dev))
        console.go("tools/shop__pick")
        console.field("size").select_option("9007199254740993")
        console.field("floors").get_by_label("2").check()
        console.field("ratio").select_option("0.5")
        console.button("Run").click()

        assert value_in(console) == {"size": 9007199254740993, "floors": [2], "ratio": 0.5}
        console.page.goto("about:blank")


def test_raw_json_and_the_form_carry_over_without_loss(console):
    console.run("h__echo", count="1.5")
    shows(console.view, "count: must be an integer")
    console.field("count").fill(str(BIG))
    console.button("JSON").click()
    raw = console.field("Arguments as JSON")
    assert json.loads(raw.input_value()) == {"count": BIG}

    raw.fill(f'{{"text": "", "other": {BIG}}}')
    console.button("Form").click()
    shows(console.view, "The form cannot hold these arguments")
    console.button("Run").click()
    assert value_in(console) == {"text": "", "other": BIG}

    raw.fill(f'{{"size": {BIG}, "text": "a"}}')
    console.button("Form").click()
    expect(console.field("size")).to_have_value(str(BIG))


def test_an_error_and_each_kind_of_content_are_shown_as_what_they_are(console):
    console.run("h__fail")
    shows(console.result, f"Failed {MARKUP}", f"Try {MARKUP}", "no_luck", str(BIG))

    console.run("h__media")
    shows(console.result, f"Text {MARKUP}", f"File {MARKUP}", f"Link {MARKUP}", "javascript:alert(1)")
    expect(console.result.locator("img")).to_have_js_property("naturalWidth", 120)
    expect(console.result.locator("audio")).to_have_js_property("duration", 0.5)
    expect(console.result.locator("a")).to_have_attribute("href", "#/resources/javascript%3Aalert(1)")
    with console.page.expect_download() as download:
        console.button("Save the file").last.click()
    assert Path(download.value.path()).read_bytes() == b"\x00\x01"


def test_a_call_shows_its_progress_and_cancelling_it_stops_the_tool(console, bridge):
    console.run("h__wait", label="mine")
    shows(console.result, f"Chunk {MARKUP}", f"Logged {MARKUP}", f"1 of 4 Step {MARKUP}")

    console.button("Cancel").click()

    shows(console.result, "Cancelled")
    bridge.line_with("mine was cancelled")


def test_a_background_call_is_followed_to_its_end_or_cancelled(console, bridge, eve):
    console.run("h__job", label="first")
    shows(console.result, "Running in the background", f"Step {MARKUP}")
    eve.call("h__release", label="first").result()
    assert value_in(console) == {"released": "first"}

    console.run("h__job", label="second")
    shows(console.result, "Running in the background", f"Step {MARKUP}")
    console.button("Cancel").click()
    shows(console.result.get_by_role("status"), "Cancelled")
    bridge.line_with("second was cancelled")


def test_questions_are_answered_round_by_round_or_declined(console):
    console.run("h__order")
    question = console.field("Question")
    shows(question, f"Which? {MARKUP}", f"Amount {MARKUP}")
    console.button("Send this answer").click()
    shows(question, "colour: needs a value")
    console.field("colour").select_option("green")
    console.button("Send this answer").click()
    shows(question, "Sure?")
    console.button("Yes, go ahead").click()
    assert value_in(console) == {"amount": BIG, "colour": "green", "sure": True}

    console.button("Run").click()
    console.button("Decline").click()
    shows(console.result, "Declined.")


def test_a_question_links_only_to_a_web_address(console):
    console.run("h__visit", url=f"{console.address}?a=1")
    expect(console.field("Question").get_by_role("link")).to_have_attribute("href", f"{console.address}?a=1")
    console.button("I have been there").click()
    shows(console.result, "accept")

    console.run("h__visit", url="javascript:alert(1)")
    shows(console.field("Question"), f"Go {MARKUP}", "javascript:alert(1) is no web address")
    expect(console.result.locator("a")).to_have_count(0)


def test_a_large_result_is_read_on_from_its_preview(console):
    console.run("h__large")
    shows(console.result, "A preview of", f"line 0 {MARKUP}")
    console.button("Read on").click()
    shows(console.field("Piece"), "line 30 ")
    console.button("Read on").click()
    shows(console.field("Piece"), "line 59 ")


def test_a_value_that_only_looks_like_a_preview_is_shown_whole(console):
    console.run("h__lookalike")
    shows(console.field("Value"), "first page", "seven")


def test_the_callers_approval_is_asked_for_and_the_call_is_charged(console):
    console.run("h__send", to="ada")
    console.button("Send this answer").click()
    shows(console.result, "approval_denied")

    console.button("Run").click()
    shows(console.field("Question"), '"to": "ada"')
    console.field("approve").check()
    console.button("Send this answer").click()
    shows(console.result, "sent to ada")

    console.link("Spending").click()
    shows(console.page.get_by_role("row").filter(has_text="root"), "0.25 of 1")


def test_spending_of_many_users_is_cut_to_the_refused_and_those_who_spent_most(open_console, serve):
    users = "\n".join(token(f"user{number}-secret", f"user{number}") for number in range(202))
    admin = token("root-secret", scopes=["mcp", "plugbridge:admin"])
    state = '[state]\ndir = "state"\nfile = "spending.sqlite"\n[budget]\nper_user = { cost = 1 }'
    config = (
        f"{state}\n{plugin('h', 'hostile')}\ntools.send.cost = 0.25\ntools.fail.cost = 2\n{admin}\n{users}"
    )
    bridge = serve(config, flags=["--console"])
    for number in [*range(201), 99]:
        bridge.client(MODERN, bearer(f"user{number}-secret")).call("h__send", to="ada").value()
    bridge.client(MODERN, bearer("user201-secret")).call("h__fail").error()

    console = open_console(f"{link_of(bridge)}#key=root-secret")
    console.go("spending")

    rows = console.field("Spending").locator("tbody tr")
    expect(rows).to_have_count(201)
    shows(rows.first, "user201 refused")
    shows(rows.filter(has_text="user in").nth(1), "user99", "0.5 of 1")
    shows(console.view, re.compile(r"And \d more"))


def test_an_admin_cannot_grant_their_own_call(console):
    console.run("h__drop", table="own")
    console.link("Open the approval").click()
    console.button("Grant").click()
    shows(console.page.locator(".overlay"), "Nobody approves their own call")
    console.button("Deny").click()
    shows(console.view, "Denied")
    console.excuse("status of 403")


def test_approvals_are_decided_and_no_row_moves_when_others_come_and_go(console, bridge, eve):
    def ask(table):
        return eve.call("h__drop", table=table).error()["details"]["approval_id"]

    def card(id):
        return console.page.get_by_role("article", name=f"Approval {id}")

    tables = ["a", f"b\u202e{MARKUP}", "c"]
    first, second = ask(tables[0]), ask(tables[1])
    expect(console.page).to_have_title(re.compile(r"^\(2\) "))
    console.link("Approvals 2").click()
    shows(card(second), f"eve{MARKUP}", "b\\u202e<img src=x")
    grant = card(second).get_by_role("button", name="Grant")
    grant.hover()
    place = grant.bounding_box()

    elsewhere = bridge.client(MODERN, bearer("root-secret"))
    assert elsewhere.exchange("POST", b"", f"/admin/approvals/{first}/deny").getresponse().status == 200
    third = ask(tables[2])
    shows(card(first), "Denied by root")
    expect(card(third)).to_be_visible()
    assert grant.bounding_box() == place

    grant.click()
    shows(card(second), "Granted")
    assert eve.call("h__drop", table=tables[1]).value() == f"dropped {tables[1]}"

    # Clearing moves the last row up, and a click in that instant is not taken.
    console.page.evaluate("""() => {
        for (const text of ["Clear finished", "Grant"]) {
            [...document.querySelectorAll("button")].find((each) => each.textContent === text).click();
        }
    }""")
    card(third).get_by_role("button", name="Deny").click()
    shows(card(third), "Denied")
    assert eve.call("h__drop", table="c").error()["code"] == "approval_denied"

    console.go("calls?tool=h__drop")
    console.page.get_by_role("row").filter(has_text="approval_denied").get_by_role("link").first.click()
    shows(console.field("Call"), "Decided by root")


def test_calls_are_filtered_and_each_has_a_link_to_its_detail(console, eve):
    eve.call("h__fail", text="\u200bmine").error()
    eve.call(f"h__no{MARKUP}").response()
    console.go("calls")
    calls = console.field("Calls")
    shows(calls, f"h__no{MARKUP}", f"eve{MARKUP} (acme{MARKUP})")
    shows(console.page.get_by_role("figure", name="Errors"), "% of calls")
    expect(console.page.get_by_role("figure", name="Latency").locator("rect").first).to_be_attached()

    console.field("User").fill("nobody")
    shows(console.view, "No call matches")
    console.field("User").fill(f"eve{MARKUP}")
    console.field("Tool").fill("h__f*")
    console.field("Outcome").fill("failed")
    expect(calls).not_to_contain_text("h__no")
    calls.get_by_role("row").filter(has_text="⟨U+200B⟩mine").get_by_role("link").click()
    console.page.reload()

    expect(console.field("Tool")).to_have_value("h__f*")
    shows(console.field("Call"), f"Failed {MARKUP}⟨U+200B⟩mine", f"Correlation id {MARKUP}")
    shows(console.field("Call").get_by_role("group", name="Arguments"), '"⟨U+200B⟩mine"')


@pytest.mark.parametrize("tool", ["h__wait", "h__job"])
def test_an_admin_cancels_anothers_call_or_task(console, bridge, eve, tool):
    pending = eve.call(tool, label=f"eve's {tool}")
    console.go("calls")
    console.page.on("dialog", lambda dialog: dialog.accept())
    row = console.field("Running").get_by_role("row").filter(has_text=tool)
    if tool == "h__job":
        # The call may have become a task before its first progress, which then never reaches eve.
        shows(row, "task", f"Step {MARKUP}")
    else:
        pending.started()

    row.get_by_role("button").click()

    shows(console.page.locator(".overlay"), f"Cancelled {tool}")
    bridge.line_with(f"eve's {tool} was cancelled")
    expect(console.field("Running")).to_have_count(0)


def test_polling_keeps_focus_selection_and_half_typed_input(console, eve):
    eve.call("h__fail").error()
    console.go("tools/h__echo")
    console.field("rows").fill("[1, ")
    console.link("Calls").click()
    link = console.field("Calls").get_by_role("link").first.element_handle()
    link.focus()
    link.select_text()

    eve.call("h__media").result()
    shows(console.field("Calls").get_by_role("link").first, "h__media")
    assert link.evaluate("link => [document.activeElement === link, `${getSelection()}`]") == [
        True,
        "h__fail",
    ]

    console.link("Tools").click()
    console.field("rows").focus()
    console.polled("admin/bridge")
    expect(console.field("rows")).to_be_focused()
    expect(console.field("rows")).to_have_value("[1, ")


def test_a_tool_is_found_and_run_by_keyboard_alone(console):
    keyboard = console.page.keyboard

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(12):
            keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    tab_to(console.page.get_by_role("navigation").get_by_role("link", name="Tools"))
    keyboard.press("Enter")
    tab_to(console.field("Search tools"))
    keyboard.type("h__echo")
    tab_to(console.field("Tools").get_by_role("link").first)
    keyboard.press("Enter")
    tab_to(console.field("text"))
    keyboard.type("typed")
    keyboard.press("Control+Enter")

    assert value_in(console) == {"text": "typed"}


def test_every_view_fits_a_narrow_dark_window(open_console, bridge, eve):
    eve.call("h__fail").error()
    size = {"width": 380, "height": 700}
    console = open_console(f"{link_of(bridge)}#key=root-secret", viewport=size, color_scheme="dark")
    views = {"plugins/h": "Left out", "tools": "h__echo", "tools/h__echo": "Run", "calls": "no_luck"}
    for route, text in (views | {"approvals": "Nothing waits", "spending": "Spending"}).items():
        console.go(route)
        shows(console.view, text)
        assert console.page.evaluate("document.documentElement.scrollWidth") <= 380, route
    expect(console.page.locator("html")).to_have_css("background-color", "rgb(17, 20, 23)")


def test_only_an_admins_token_signs_in_and_it_stays_in_the_tab(open_console, bridge):
    console = open_console(link_of(bridge))
    console.field("Link or token").fill("eve-secret")
    console.button("Sign in").click()
    shows(console.view, "needs a token with the scope plugbridge:admin")
    console.excuse("status of 403")

    console.field("Link or token").fill("root-secret")
    console.button("Sign in").click()
    shows(console.view, "fragile")
    assert console.page.context.storage_state() == {"cookies": [], "origins": []}

    console.button("Sign out").click()
    expect(console.button("Sign in")).to_be_visible()
    assert console.page.evaluate("sessionStorage.length") == 0


def test_a_confined_token_sees_only_its_toolsets(open_console, bridge, eve):
    eve.call("h__echo").error()
    eve.call("h__fail").error()
    console = open_console(f"{link_of(bridge)}#key=help-secret")
    views = {"plugins": "1 of 1 ready", "tools": "1 tool,", "calls": "h__echo", "spending": "is confined"}
    for route, text in views.items():
        console.go(route)
        shows(console.view, text)
        expect(console.view).not_to_contain_text("h__fail")


def test_it_says_when_the_bridge_is_lost_and_takes_the_new_link(open_console, serve):
    flags = ["--console", "--http", str(free_port())]
    first = serve(OPEN, flags=flags)
    console = open_console(link_of(first))
    shows(console.view, "1 of 1 ready")
    assert "key" not in console.page.url
    empty = {
        "calls": "No calls yet",
        "calls?user=nobody": "Add [history] to keep more",
        "spending": "No budget is set",
    }
    for route, text in (empty | {"calls/0": "not kept", "tools/nothing": "not listed"}).items():
        console.go(route)
        shows(console.view, text)
    console.go("tools/h__echo")
    console.field("text").fill("kept")

    console.page.context.set_offline(True)
    shows(console.page.locator(".overlay"), "Lost the bridge")
    console.page.context.set_offline(False)
    shows(console.page.locator(".overlay"), "The bridge is back")

    first.stop()
    shows(console.page.locator(".overlay"), "Lost the bridge")
    second = serve(OPEN, flags=flags)
    shows(console.view, "The bridge has restarted, and refuses the old key")
    console.page.goto(link_of(second))
    console.button("Run").click()

    assert value_in(console) == {"text": "kept"}
    assert console.page.url == f"{console.address}#/tools/h__echo"
    console.excuse(r"Failed to load resource: (net::|.*status of (401|503))")


def test_a_late_refusal_of_the_old_key_does_not_cost_the_new_one(open_console, bridge):
    console = open_console(link_of(bridge))
    held = []
    console.page.route("**/admin/bridge", lambda route: held.append(route), times=1)
    console.page.goto(f"{console.address}#key=old")
    eventually(
        lambda: console.page.title() and held
    )  # Playwright hears of a request only while it is called.

    console.page.goto(f"{console.address}#key=root-secret")
    expect(console.page).to_have_url(f"{console.address}#/plugins")
    held[0].continue_()

    shows(console.view, "fragile")
    console.excuse("status of 401")


def test_dev_shows_results_and_a_changed_schema_keeps_what_was_typed(open_console, tmp_path):
    source = tmp_path / "greeter.py"
    text = (
        "from plugbridge_kit import Plugin\nplugin = Plugin('greeter')\n"
        "@plugin.tool\ndef greet(name: str) -> str:\n    return f'Hello, {name}'\nplugin.run()\n"
    )
    source.write_text(text)
    command = [sys.executable, "-m", "plugbridge", "dev", source]
    with Program(command, {"XDG_STATE_HOME": str(tmp_path)}, cwd=tmp_path) as dev:
        console = open_console(link_of(dev))
        console.run("greeter__greet", name="Ada")
        shows(console.result, "Hello, Ada")
        console.field("name").focus()

        source.write_text(text.replace("name: str", "name: str, times: int = 1"))
        expect(console.field("times")).to_be_visible()
        expect(console.field("name")).to_have_value("Ada")
        expect(console.field("name")).to_be_focused()

        console.link("Its calls").click()
        console.field("Calls").get_by_role("link").click()
        shows(console.field("Call").get_by_role("group", name="Result"), "Hello, Ada")
        console.page.goto("about:blank")


ATTEMPTS = """async ({origin, key, id, call}) => {
    const tried = (path, options) => fetch(origin + path, options).then((r) => r.type, () => "failed");
    const headers = {Authorization: `Bearer ${key}`};
    const frame = Object.assign(document.createElement("iframe"), {src: `${origin}/console#key=${key}`});
    await new Promise((resolve) => { frame.onload = resolve; document.body.append(frame); });
    return [
        await tried("/admin/approvals", {headers}),
        await tried("/admin/approvals", {mode: "no-cors"}),
        await tried(`/admin/approvals/${id}/grant`, {method: "POST", headers}),
        await tried(`/admin/approvals/${id}/grant`, {method: "POST", mode: "no-cors"}),
        await tried("/mcp", {method: "POST", body: call, headers: {"Content-Type": "application/json"}}),
        await tried("/mcp", {method: "POST", body: call, mode: "no-cors"}),
    ];
}"""


def test_another_loopback_origin_can_neither_read_nor_drive_it_even_with_the_key(browser, serve, tmp_path):
    bridge = serve(OPEN, flags=["--console"])
    origin, key = link_of(bridge).split("/console#key=")
    client = bridge.client(MODERN)
    id = client.call("h__drop", table="t").error()["details"]["approval_id"]
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "h__fail"}}
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)

    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other, browser.new_context() as context:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        outcomes = page.evaluate(ATTEMPTS, {"origin": origin, "key": key, "id": id, "call": json.dumps(call)})
        framed = page.frames[1].url
        other.shutdown()

    assert set(outcomes) <= {"failed", "opaque"}
    assert not framed.startswith(origin)
    assert client.call("h__drop", table="t").error()["details"]["approval_id"] == id
    calls = json.loads(bridge.get("/admin/calls", **bearer(key))[1])["calls"]
    assert {each["name"] for each in calls} == {"h__drop"}


def test_the_wheel_has_every_file_of_the_page(tmp_path):
    uv = Path(sys.executable).with_name("uv")
    command = [uv, "--quiet", "--system-certs", "build", "--wheel", "-o", tmp_path, ROOT]
    subprocess.run(command, check=True, timeout=300)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {Path(name).name for name in wheel.namelist() if name.startswith(STATIC)}
    assert packed == {each.name for each in (ROOT / "bridge" / STATIC).iterdir()}
