"""The console's cards of approvals, in Chromium."""

import pytest
from playwright.sync_api import expect

from harness import MODERN
from harness.bridge import bearer, plugbridge, plugin, token
from harness.browser import Console, link_of
from harness.chat import Chat

ADMIN = ["mcp", "plugbridge:admin"]
LONG_NAME = "an-admin-whose-name-is-much-too-long-for-a-narrow-window@example.com"
CONFIG = (
    plugin("good", settings='approve = "admin"')
    + token("ada")
    + token("root", scopes=ADMIN)
    + token("other", LONG_NAME, scopes=ADMIN)
)


@pytest.fixture(scope="module")
def chat():
    with Chat() as chat:
        yield chat


@pytest.fixture(scope="module")
def bridge(serve_for_module, chat):
    # The proxy at that URL need not pass /console, so the links must not lead there.
    public = '[http]\npublic_url = "https://mcp.example.com/mcp"\n'
    return serve_for_module(CONFIG + chat.config + public, flags=["--console"])


@pytest.fixture
def open_at(browser):
    """Follows a link in a narrow window, and then signs in."""
    opened = []

    def open_at(link):
        console = Console(browser, link, viewport={"width": 400, "height": 1400})
        opened.append(console)
        console.page.get_by_label("Link or token").fill("root")
        console.page.keyboard.press("Enter")
        return console

    yield open_at
    for console in opened:
        overflows = console.page.evaluate("document.documentElement.scrollWidth > innerWidth")
        console.page.context.close()
        assert (overflows, console.errors) == (False, [])


def ask(bridge, value):
    return (
        bridge.client(MODERN, bearer("ada")).call("good__echo", value=value).error()["details"]["approval_id"]
    )


def card(console, id):
    return console.page.get_by_role("article", name=f"Approval {id}")


def test_the_announced_link_leads_through_sign_in_to_a_card_that_a_keyboard_grants(bridge, chat, open_at):
    id = ask(bridge, "announced")
    link = chat.texts[chat.ids(1).index(id)].split("\n")[-1]
    assert link == f"{link_of(bridge)}#/approvals/{id}"
    console = open_at(link)
    expect(card(console, id).get_by_role("link", name=id)).to_be_visible()
    grant = console.button("Grant")
    expect(grant).to_be_enabled()
    grant.press("Enter")
    expect(card(console, id)).to_contain_text("Granted by root")
    expect(grant).to_be_focused()

    bridge.client(MODERN, bearer("ada")).call("good__echo", value="announced").value()
    again = ask(bridge, "announced")
    console.page.reload()
    expect(card(console, id)).to_contain_text("Granted by root")
    expect(card(console, again)).to_have_count(0)
    console.go("approvals/mistyped")
    expect(console.view).to_contain_text("That approval is not known")


def test_cards_say_who_decided_elsewhere_and_a_double_click_grants_only_one(bridge, open_at):
    denied, local, clicked, last = (ask(bridge, number) for number in range(4))
    console = open_at(f"{link_of(bridge)}#/approvals")
    grant = card(console, clicked).get_by_role("button", name="Grant")
    grant.hover()
    place = grant.bounding_box()

    plugbridge("approvals", bridge.url, "--deny", denied, env={"PLUGBRIDGE_TOKEN": "other"})
    plugbridge("approvals", bridge.config, "--grant", local)
    expect(card(console, denied)).to_contain_text(f"Denied by {LONG_NAME}")
    expect(card(console, local).locator(".badge.good")).to_contain_text("(local)")
    assert grant.bounding_box() == place

    posts = []
    console.page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    grant.dblclick(delay=100)
    expect(card(console, clicked)).to_contain_text("Granted by root")
    assert grant.bounding_box() == place
    # As if the last card had come under the pointer between the two clicks.
    card(console, last).get_by_role("button", name="Grant").hover()
    console.page.mouse.down(click_count=2)
    console.page.mouse.up(click_count=2)
    console.polled("approvals")
    expect(card(console, last)).to_contain_text("Waiting")
    assert len(posts) == 1


def test_a_card_says_that_it_has_expired_and_so_does_its_link(bridge, open_at):
    console = open_at(f"{link_of(bridge)}#/approvals")
    expect(console.page.get_by_role("heading", name="Approvals")).to_be_visible()
    bridge.reload(f'approval_timeout = "3s"\n{CONFIG}')
    id = ask(bridge, "late")
    expect(card(console, id).locator(".badge")).to_have_text("Expired")
    expect(card(console, id).get_by_role("button", name="Grant")).to_be_disabled()
    linked = open_at(f"{link_of(bridge)}#/approvals/{id}")
    expect(card(linked, id).locator(".badge")).to_have_text("Expired")
