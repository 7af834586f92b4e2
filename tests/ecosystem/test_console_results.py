"""The console's results, its list of calls, cancelling and spending, in Chromium."""

import asyncio
import json
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import MODERN
from harness.bridge import bearer, plugbridge, plugin, token
from harness.browser import Console, chromium, link_of, shows
from harness.mcp_servers import mcp_plugin
from harness.programs import eventually
from plugbridge.admin.console.calls import ENTRIES_IN_STEP, MAX_STEPS
from plugbridge.history.entries import encode
from plugbridge.state.history import Entry
from plugbridge.state.sqlite.history import SqliteHistory
from plugins.reports import LONG_TEXT

ADMIN = ["mcp", "plugbridge:admin"]
CAMERA = """
from mcp.server.mcpserver import Image, MCPServer
from mcp.types import CallToolResult, TextContent

server = MCPServer("camera")

@server.tool()
def shoot() -> CallToolResult:
    picture = Image(data=b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>', format="svg+xml")
    content = [TextContent(type="text", text="The page is gone."), picture.to_image_content()]
    return CallToolResult(content=content, is_error=True)

server.run()
"""
CONFIG = f"""
[state]
dir = "STATE"
file = "spending.sqlite"
[history]
[tasks]
wait = "200ms"
[budget]
per_user = {{ cost = 1 }}
[toolsets.old]
include = ["r__unlike"]
{plugin("r", "reports")}
tools.long.preview = "2KB"
tools.unlike.cost = 0.4
tools.crawl.approve = "admin"
{mcp_plugin("camera", [sys.executable, "-c", CAMERA])}
{token("root-secret", scopes=ADMIN)}
{token("help-secret", scopes=ADMIN, toolsets=["old"])}
{token("eve-secret")}
"""
# More than one request searches.
EARLIER_CALLS = ENTRIES_IN_STEP * MAX_STEPS + 500
NARROW = {"width": 400, "height": 700}


async def write_earlier_calls(folder):
    """As a bridge that has since stopped would have. Only the oldest is Bob's."""
    start = time.time() - 3600
    usual = {"tenant": "default", "plugin": "r", "kind": "tool", "correlation_id": "c"}
    entries = [
        Entry(**usual, id=str(n), time=start + n / 10, user="ada", name=f"r__{n}", outcome="ok", failed=False)
        for n in range(1, EARLIER_CALLS)
    ]
    usual |= {"correlation_id": "Ticket-77", "outcome": "bad_token", "failed": True}
    entries.append(
        Entry(**usual, id="0", time=start, user="bob", user_name="Robert Ødegård", name="r__unlike")
    )
    store = SqliteHistory(folder)
    for first in range(0, len(entries), 1000):
        await store.write(encode(entries[first : first + 1000]), 86_400, 2**30)
    await store.close()


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    asyncio.run(write_earlier_calls(folder))
    return folder


@pytest.fixture(scope="module")
def bridge(serve_for_module, state):
    return serve_for_module(CONFIG.replace("STATE", str(state)), flags=["--console"])


@pytest.fixture(scope="module")
def browser(bridge):
    """It comes after the history is written, since Playwright takes the thread's event loop."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def console(browser, bridge):
    """Every test has a narrow window, which must not scroll sideways at its end."""
    console = Console(browser, f"{link_of(bridge)}#key=root-secret", viewport=NARROW)
    yield console
    width = console.page.evaluate("document.documentElement.scrollWidth")
    injected = console.page.locator(".injected").count()
    console.page.context.close()
    assert (injected, console.errors) == (0, [])
    assert width <= NARROW["width"]


def saved_by(console, button):
    with console.page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def names_in(console):
    return console.field("Calls").get_by_role("link")


def test_earlier_calls_are_listed_after_a_restart_and_older_turns_page_after_page(console):
    console.go("calls?user=ada")
    expect(names_in(console).first).to_have_text(f"r__{EARLIER_CALLS - 1}")

    console.link("Older").focus()
    for page in (1, 2, 3):
        console.page.keyboard.press("Enter")
        expect(names_in(console).first).to_have_text(f"r__{EARLIER_CALLS - 1 - 100 * page}")
        expect(names_in(console)).to_have_count(100)
    console.polled("admin/calls")
    expect(console.link("Older")).to_be_focused()
    expect(names_in(console)).to_have_count(100)

    console.link("Newest").click()
    expect(names_in(console).first).to_have_text(f"r__{EARLIER_CALLS - 1}")


def test_filters_match_as_people_type_however_far_back_the_call_is(console):
    typed = [
        ("User", "Bo "),
        ("User", "ødeg"),
        ("Tool", " UNLI"),
        ("Outcome", "Bad tok"),
        ("Correlation id", "ticket-7"),
    ]
    for field, text in typed:
        console.go("calls")
        expect(names_in(console)).to_have_count(100)
        console.field(field).fill(text)
        shows(console.field("Calls").get_by_role("row").last, "bob “Robert Ødegård”")
        expect(console.field(field)).to_have_value(text)
    console.polled("admin/calls")
    expect(names_in(console)).to_have_text(["r__unlike"])

    console.field("Outcome").fill("ok")
    shows(console.view, "No call matches")


def test_one_request_searches_a_bounded_part_of_the_history(bridge):
    answer = json.loads(bridge.get("/admin/calls?user=bob", **bearer("root-secret"))[1])
    assert answer["calls"] == [] and answer["older"]


def test_a_confined_token_finds_its_calls_behind_all_the_others(console):
    console.page.goto(f"{console.address}#key=help-secret")
    shows(console.page.locator(".identity"), "help")
    console.go("calls")
    shows(console.field("Calls").get_by_role("row").last, "bob")
    expect(console.view).not_to_contain_text("ada")
    console.go("calls/1")
    shows(console.field("Call"), "not kept")


def test_a_decision_on_an_approval_is_listed_with_who_made_it(console, bridge):
    id = bridge.client(MODERN, bearer("eve-secret")).call("r__crawl").error()["details"]["approval_id"]
    root = bridge.client(MODERN, bearer("root-secret"))
    assert root.exchange("POST", b"", f"/admin/approvals/{id}/deny").getresponse().status == 200

    console.go("calls?outcome=denied&within=900")
    shows(console.field("Calls"), "r__crawl approval", "Decided by root", "approval_denied")
    names_in(console).click()
    shows(console.field("Call"), f"Approval id {id}")


def test_an_exception_leads_to_its_own_traceback(console, bridge):
    bridge.client(MODERN, bearer("eve-secret")).call("r__divide", by=0).error()
    console.run("r__divide", by="0")
    console.link("See its traceback").click()

    traceback = console.field("Call").get_by_role("group", name="Traceback")
    shows(traceback, "return 1 / by", "ZeroDivisionError")
    assert traceback.inner_text().count("correlation_id=") == 1


def test_files_are_saved_under_their_own_names(console):
    console.run("r__files")
    buttons = console.button("Save the file")
    assert saved_by(console, buttons.first) == ("report.pdf", b"%PDF")
    assert saved_by(console, buttons.last) == ("Q1 sales.csv", b"a,b")


def test_a_failed_result_shows_its_picture_too(console):
    console.run("camera__shoot")
    shows(console.result, "Failed", "The page is gone.")
    expect(console.result.get_by_role("img")).to_be_visible()


def test_a_previewed_result_is_saved_whole_and_only_by_its_owner(console, bridge):
    console.run("r__long")
    assert saved_by(console, console.button("Save all of it")) == ("result.txt", LONG_TEXT.encode())

    eves = bridge.client(MODERN, bearer("eve-secret")).call("r__long").result()["structuredContent"]
    assert bridge.get(f"/admin/results/{eves['result_id']}", **bearer("root-secret"))[0] == 404


def test_like_objects_are_a_table_of_bounded_size(console):
    console.run("r__orders", count="250")
    shows(console.result, "the first 100 of 250 rows")
    expect(console.result.get_by_role("columnheader")).to_have_text(
        ["id", "customer", "items", "paid", "note"]
    )
    rows = console.result.locator("tbody tr")
    expect(rows).to_have_count(100)
    shows(rows.first, str(2**64 + 1), '["tea"]', "<b class=injected>", "…")
    console.result.get_by_text("As JSON").click()
    shows(console.result, "Customer 249")

    console.run("r__unlike")
    shows(console.result, '"c": 3')
    expect(console.result.get_by_role("table")).to_have_count(0)


def test_a_followed_task_shows_its_count_has_one_row_and_is_stopped_from_it(console):
    console.run("r__job")
    shows(console.result, "Running in the background", "1,234 pages")
    console.go("calls?tool=r__job")
    console.page.on("dialog", lambda dialog: dialog.accept())
    rows = console.field("Running").locator("tbody tr")
    shows(rows.first, "r__job", "1,234 pages")
    expect(rows).to_have_count(1)

    rows.get_by_role("button", name="Cancel").press("Enter")

    shows(console.field("Calls"), "An admin cancelled the call.")
    expect(rows).to_have_count(0)
    assert console.page.evaluate("document.activeElement !== document.body")
    console.go("tools/r__job")
    shows(console.result, "An admin cancelled the call.")


def test_the_caller_and_the_history_say_that_an_admin_cancelled_at_any_stage(serve):
    config = f'[state]\ndir = "state"\n[history]\n[tasks]\nwait = "30s"\n{plugin("jobs")}'
    bridge = serve(config + token("root", scopes=ADMIN) + token("eve"), flags=["--console"])
    root = bridge.client(MODERN, bearer("root"))
    eve = bridge.client(MODERN, bearer("eve"), capabilities={"elicitation": {}})

    def cancel(kind, listed_in, status=None):
        def running():
            listed = json.loads(bridge.get("/admin/activity", **bearer("root"))[1])[listed_in]
            return [each["id"] for each in listed if each.get("status") == status]

        [id] = eventually(running)
        assert root.exchange("POST", b"", f"/admin/{kind}/{id}/cancel").getresponse().status == 200

    plain = eve.call("jobs__plain", tag="a")
    cancel("calls", "running")
    errors = [plain.error()]

    not_yet_a_task = eve.call("jobs__build", tag="b")
    cancel("tasks", "tasks", "working")
    errors.append(not_yet_a_task.error())

    asking = eve.call("jobs__deploy", {"plugbridge/timeoutMs": 400}, tag="c").value()["task_id"]
    eve.call("jobs__finish", tag="c").result()
    cancel("tasks", "tasks", "input_required")
    errors.append(eve.call("plugbridge__get_task", task_id=asking).error())

    told = ("cancelled", "An admin cancelled the call.")
    assert [(each["code"], each["error"]) for each in errors] == [told] * 3
    bridge.stop()
    calls = json.loads(plugbridge("history", bridge.config, "--json", "--failed", "--tool", "jobs__*").stdout)
    assert [(each["outcome"], each["error"]) for each in calls["calls"]] == [told] * 3


def test_a_user_who_has_too_little_left_comes_first_and_looks_refused(console, bridge):
    eve = bridge.client(MODERN, bearer("eve-secret"))
    for _ in range(2):
        eve.call("r__unlike").value()
    console.go("spending")
    rows = console.field("Spending").locator("tbody tr")
    shows(rows.filter(has_text="eve"), "0.8 of 1")
    expect(console.view).not_to_contain_text("refused")

    assert eve.call("r__unlike").error()["code"] == "budget_exceeded"

    shows(rows.first, "eve refused", "0.8 of 1")


def test_an_unreadable_history_says_so_and_new_calls_still_appear(console, bridge, state):
    """It comes last, since it spoils the history."""
    console.go("calls")
    expect(names_in(console)).to_have_count(100)
    for file in state.glob("history.sqlite*"):
        file.unlink()
    (state / "history.sqlite").write_text("This is no database. " * 100)

    shows(console.view, "The history cannot be read")
    bridge.client(MODERN, bearer("eve-secret")).call("r__brand_new").response()
    expect(names_in(console).first).to_have_text("r__brand_new")
    names_in(console).first.click()
    shows(console.field("Call"), "Unknown tool", "The history cannot be read")
