"""The console's forms, in Chromium: what was typed is kept, and what was shown is sent, once."""

import json
import re
import sys

import pytest
from playwright.sync_api import expect

from harness.bridge import plugin, token
from harness.browser import Console, link_of, shows
from harness.programs import Program

CONFIG = f"""
[state]
dir = "state"
[tasks]
wait = "100ms"
{plugin("d", "desk")}
tools.slow.background = "required"
{token("root-secret", scopes=["mcp", "plugbridge:admin"])}
{token("ada-secret", "ada", scopes=["mcp", "plugbridge:admin"])}
"""
EDITED = """
from pydantic import BaseModel
from plugbridge_kit import Plugin

plugin = Plugin("shop")

class Place(BaseModel):
    city: str

@plugin.tool
def buy(rows: list[int], place: Place, note: str) -> None: ...

plugin.run()
"""
BIG = 2**64 + 1


@pytest.fixture(scope="module")
def bridge(serve_for_module):
    return serve_for_module(CONFIG, flags=["--console"])


@pytest.fixture
def console(browser, bridge):
    """In a narrow window. `sent` has the body of each call, read and request for a prompt."""
    console = Console(browser, f"{link_of(bridge)}#key=root-secret", viewport={"width": 400, "height": 700})
    console.sent = []
    console.page.on("request", lambda it: "mcp-name" in it.headers and console.sent.append(it.post_data))
    yield console
    width = console.page.evaluate("document.documentElement.scrollWidth")
    console.page.context.close()
    assert console.errors == []
    assert width <= 400


def complains(console, name, text):
    field = console.field(name)
    expect(field).to_have_accessible_description(re.compile(re.escape(text)))
    expect(field).to_be_focused()
    expect(console.view.locator(".complaint", has_text=text)).to_be_in_viewport()


def stored(console):
    return console.page.evaluate("JSON.stringify(sessionStorage)")


def second_click(console, button):
    """The second half of a double click, however late it comes."""
    button.hover()
    expect(button).to_be_enabled()
    console.page.mouse.down(click_count=2)
    console.page.mouse.up(click_count=2)


def test_a_double_click_or_a_held_or_repeated_enter_runs_once(console):
    run, keyboard = console.button("Run"), console.page.keyboard
    console.run("d__echo", text="a")
    shows(console.result, "got 'a'")
    second_click(console, run)
    assert len(console.sent) == 1

    console.field("text").fill("b")
    run.focus()
    keyboard.down("Enter")
    shows(console.result, "got 'b'")
    expect(run).to_be_enabled()
    keyboard.down("Enter")
    keyboard.up("Enter")
    expect(run).to_be_focused()
    assert len(console.sent) == 2

    # In the page, so that the second press comes as soon as the result has.
    console.field("text").fill("c")
    run.evaluate("""async (run) => {
        run.click();
        while (!document.body.innerText.includes("got 'c'")) await new Promise(requestAnimationFrame);
        run.click();
    }""")
    expect(run).to_be_enabled()
    assert len(console.sent) == 3


def test_a_double_click_does_not_answer_the_next_question_which_can_be_cancelled(console):
    console.run("d__wipe")
    agree = console.button("Yes, go ahead")
    expect(agree).to_be_enabled()
    agree.evaluate("""async (first) => {
        first.click();
        while (!document.body.innerText.includes("original?")) await new Promise(requestAnimationFrame);
        document.querySelector(".question button").click();
    }""")
    second_click(console, agree)

    console.button("Cancel the question").click()

    shows(console.result, re.compile(r'"accept",\s+"cancel"'))


def test_a_question_keeps_an_invalid_answer_and_sends_what_it_shows(console):
    console.run("d__order")
    send = console.button("Send this answer")
    shows(console.field("Question"), "at least 1 · at most 8")
    console.field("slices").fill("9")
    console.field("code").fill("lower")
    console.field("cheese").uncheck()
    console.field("ham").uncheck()
    send.click()
    complains(console, "slices", "must be at most 8")

    # Only the plugin knows this rule.
    console.field("slices").fill("8")
    send.click()
    shows(console.field("Question"), "It asks this again")
    expect(console.field("code")).to_have_value("lower")
    console.field("code").fill("")
    send.click()
    console.field("Send it blank").check()
    send.click()

    value = json.loads(console.field("Value").inner_text())
    assert value == {"slices": 8, "code": "", "cheese": False, "toppings": []}


def test_a_blank_required_string_is_sent_only_on_purpose(console):
    console.run("d__echo")
    complains(console, "text", "needs a value")
    assert console.sent == []

    console.page.keyboard.press("Tab")
    console.page.keyboard.press("Space")
    console.page.keyboard.press("Control+Enter")

    shows(console.result, "got ''")


def test_an_error_is_beside_its_field_on_screen_with_the_focus(console):
    console.run("d__long", seats="0")
    complains(console, "seats", "must be at least 1")

    console.run("d__long", seats="1", zip="x")
    complains(console, "zip", "place.zip: ")


def test_digits_and_the_order_of_numeric_keys_are_sent_as_typed(console):
    console.run("d__long", **{"10": "19.90", "2": str(BIG)})
    shows(console.result, "done")
    assert f'"arguments":{{"10":19.90,"2":{BIG}}}' in console.sent[-1]

    typed = f'{{"b":19.90,"10":{{"2":{BIG},"1":"a,\\"3\\":"}},"2":0}}'
    console.run("d__echo", text="a", extra=typed)
    shows(console.result, "got 'a'")
    assert f'"extra":{typed}' in console.sent[-1]


def test_input_lasts_through_a_refresh_but_not_for_the_next_admin(console):
    console.go("tools/d__long")
    console.button("JSON").click()
    console.field("Arguments as JSON").fill('{"half": ')
    console.go("tools/d__echo")
    typed = {"text": "mine", "price": "19.90", "rows": "[1, "}
    for name, text in typed.items():
        console.field(name).fill(text)
    console.field("size").select_option("m")

    console.page.reload()

    for name, text in (typed | {"size": "m"}).items():
        expect(console.field(name)).to_have_value(text)
    console.go("tools/d__long")
    expect(console.field("Arguments as JSON")).to_have_value('{"half": ')

    console.page.goto(f"{console.address}#key=ada-secret")
    expect(console.page.locator(".identity")).to_contain_text("ada")
    console.go("tools/d__echo")
    expect(console.field("text")).to_have_value("")
    console.field("text").fill("hers")
    assert "mine" not in stored(console)
    console.button("Sign out").click()
    expect(console.button("Sign in")).to_be_visible()
    assert stored(console) == "{}"


def test_what_looks_like_a_secret_is_never_stored(console):
    console.go("tools/d__log_in")
    secrets = dict.fromkeys(("password", "apiKey", "word"), "hunter2") | {"options": '{"token": "hunter2"}'}
    for name, text in (secrets | {"user": "grace", "max_tokens": "4096"}).items():
        console.field(name).fill(text)
    assert re.findall("grace|4096|hunter2", stored(console)) == ["grace", "4096"]

    console.button("JSON").click()
    console.field("Arguments as JSON").fill('{"word": "hunter2"}')
    assert "hunter2" not in stored(console)


def test_an_edit_of_the_plugin_keeps_half_typed_input_and_the_focus(browser, tmp_path):
    source = tmp_path / "shop.py"
    source.write_text(EDITED)
    command = [sys.executable, "-m", "plugbridge", "dev", source]
    with Program(command, {"XDG_STATE_HOME": str(tmp_path)}, cwd=tmp_path) as dev:
        console = Console(browser, link_of(dev))
        console.go("tools/shop__buy")
        typed = {"rows": "[1, ", "note": "soon", "city": "Os"}
        for name, text in typed.items():
            console.field(name).fill(text)

        edited = EDITED.replace("list[int]", "list[float]").replace("note: str", "note: int")
        source.write_text(edited.replace("city: str", "city: str\n    street: str"))

        expect(console.field("street")).to_be_visible()
        for name, text in typed.items():
            expect(console.field(name)).to_have_value(text)
        expect(console.field("city")).to_be_focused()
        console.page.context.close()


def test_a_tool_that_requires_a_task_is_followed_through_its_question(console):
    console.run("d__slow")
    console.button("Yes, go ahead").click()

    shows(console.result, "Succeeded", "agreed")
    assert "plugbridge__get_task" in console.sent[-1]


def test_resources_and_templates_are_listed_and_read(console):
    def read(name, **fields):
        console.go("resources")
        console.field("Resources").get_by_role("link", name=name).click()
        for field, text in fields.items():
            console.field(field).fill(text)
        console.button("Read").click()

    read("menu")
    shows(console.result, "Soup")
    read("files/", path="a b/ü.txt", tag='["x&y", "z"]')
    shows(console.result, "File a b/ü.txt with x&y and z")
    read("notes/")
    complains(console, "name", "needs a value")
    console.field("name").fill("50% off?")
    console.field("lang").fill("a=b&c")
    console.button("Read").click()
    shows(console.result, "Note 50% off? in a=b&c")
    console.field("name").fill("missing")
    console.button("Read").click()
    shows(console.result, "Failed", "No such note.", "not_found")
    console.excuse("status of 400")


def test_a_link_in_a_result_is_opened_and_read(console):
    console.run("d__find")
    console.result.get_by_role("link", name="notes/tea").click()
    console.button("Read").click()

    shows(console.result, "Note tea in en")


def test_a_prompt_is_filled_in_and_its_messages_are_shown(console):
    console.link("Prompts").click()
    console.field("Prompts").get_by_role("link", name="d__review").click()
    console.field("text").fill("this")
    console.button("Get").click()

    shows(console.result, re.compile(r"user\s+Review this\.\s+assistant\s+I will be kind\."))
