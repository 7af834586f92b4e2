"""Signing in and connecting, in Chromium, at a real OpenID provider."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from playwright.sync_api import expect

from harness import MODERN, WAIT
from harness.bridge import bearer, plugin, token
from harness.browser import Console
from harness.cluster import behind_nginx
from harness.connect import Visitor
from harness.openid import CLIENT_ID, CLIENT_SECRET, PUBLIC_CLIENT_ID, OpenIdProvider, person_of
from harness.programs import eventually, free_port

PROVIDER_BUTTON = "Sign in with your organisation"
KEY = "a-key-of-ones-own"


def config(provider, audience, client):
    return f"""
[auth.jwt]
issuer = "{provider.issuer}"
jwks_url = "{provider.jwks_url}"
audience = "{audience}"
tenant_claim = "tenants"
{client}
[credentials.tracker]
help = "Make one at https://tracker.example/settings/tokens, with the right <b>issues</b>."
{provider.credential("forge")}
{plugin("accounts", settings='credentials = ["tracker", "forge"]')}
{"".join(token(f"{name}-token", tenant="acme") for name in ("ada", "bob", "cy", "eve"))}
"""


@pytest.fixture(scope="module")
def provider():
    with OpenIdProvider(claims={"tenants": ["acme", "globex"]}) as provider:
        yield provider


@pytest.fixture(scope="module")
def bridge(serve_for_module, provider):
    port = free_port()
    client = f'client_id = "{CLIENT_ID}"\nclient_secret = "{CLIENT_SECRET}"'
    text = config(provider, f"http://127.0.0.1:{port}/mcp", client)
    bridge = serve_for_module(text, flags=["--console", "--http", str(port)])
    bridge.client(MODERN, bearer("ada-token")).tools()
    return bridge


@pytest.fixture
def open_tab(browser):
    """Each is a browser of its own, which may report nothing."""
    opened = []

    def open_tab(link, **options):
        opened.append(Console(browser, link, **options))
        return opened[-1]

    yield open_tab
    for tab in opened:
        tab.excuse("status of 404")  # The provider has no icon.
        tab.page.context.close()
        assert tab.errors == []


def at_provider(tab, person):
    tab.page.get_by_label("Name").fill(person)
    tab.button("Sign in").click()


def with_token(tab, token):
    tab.page.get_by_label("token for this bridge").fill(token)
    tab.page.keyboard.press("Enter")


def credential_of(bridge, user, name):
    call = bridge.client(MODERN, bearer(f"{user}-token")).call(f"accounts__{name}")
    if call.result().get("isError"):
        assert call.error()["code"] == "credential_required"
        return None
    return call.value()["value"]


def page_of(bridge, name, host="127.0.0.1"):
    return bridge.url.replace("/mcp", f"/connect/{name}").replace("127.0.0.1", host)


def test_a_person_signs_in_at_the_provider_and_connects_by_oauth_and_by_a_key(bridge, provider, open_tab):
    """With no script, and by another name of loopback than the one that the provider comes back to."""
    tab = open_tab(page_of(bridge, "forge", "localhost"), java_script_enabled=False)
    page, referrers = tab.page, []
    page.on("request", lambda request: referrers.append(request.headers.get("referer", "")))
    tab.button(PROVIDER_BUTTON).click()
    at_provider(tab, "ada")
    expect(page.get_by_role("banner")).to_contain_text("Signed in as ada in acme")
    expect(page.get_by_role("main")).to_contain_text("to the plugin accounts")

    tab.button("Connect").click()
    at_provider(tab, "ada")
    expect(page.locator(".status")).to_have_text("Connected")
    assert page.url == page_of(bridge, "forge")
    assert person_of(credential_of(bridge, "ada", "forge")) == "ada"

    tab.link("All your connections").click()
    tab.link("Connect tracker").click()
    expect(page.locator(".help")).to_contain_text("with the right <b>issues</b>.")
    page.locator(".help a").focus()
    page.keyboard.press("Tab")
    page.keyboard.type(f"{KEY}\n")
    expect(page.locator(".status")).to_have_text("Connected")
    assert credential_of(bridge, "ada", "tracker") == KEY

    tab.link("All your connections").click()
    tab.button("Remove forge").click()
    expect(page.locator(".status")).to_have_text(["Not connected", "Connected"])
    assert credential_of(bridge, "ada", "forge") is None
    page.get_by_role("combobox").select_option("globex")
    tab.button("Switch tenant").click()
    expect(page.locator(".status")).to_have_text(["Not connected", "Not connected"])
    tab.button("Sign out").click()
    expect(tab.button(PROVIDER_BUTTON)).to_be_visible()
    assert not [each for each in referrers if "code=" in each]


def test_an_admin_signs_in_to_the_console_at_the_provider(bridge, open_tab):
    tab = open_tab(bridge.url.replace("/mcp", "/console").replace("127.0.0.1", "localhost"))
    tab.button(PROVIDER_BUTTON).click()
    tab.button("Deny").click()
    expect(tab.page.get_by_role("main")).to_contain_text("The provider said: <b>The person said no</b>")
    tab.excuse("status of 400")
    tab.button(PROVIDER_BUTTON).click()
    at_provider(tab, "root")
    expect(tab.page.get_by_role("article", name="accounts")).to_be_visible()
    expect(tab.page.locator(".identity")).to_contain_text("root")
    assert "code=" not in tab.page.url and not bridge.lines_with(CLIENT_SECRET)


def test_a_link_into_the_console_outlasts_the_sign_in(bridge, open_tab):
    link = bridge.url.replace("/mcp", "/console#/plugins/accounts")
    tab = open_tab(link.replace("127.0.0.1", "localhost"))
    tab.button(PROVIDER_BUTTON).click()
    at_provider(tab, "root")

    expect(tab.link("Show all")).to_be_visible()
    assert tab.page.url == link


def test_only_so_many_returns_from_the_provider_are_checked_with_it(bridge):
    url = bridge.url.replace("/mcp", "/console/sign-in/finish")
    made_up = {"attempt": ["state", "v" * 43], "query": "state=state&code=made-up"}

    def finish(_=None):
        return client.post(url, json=made_up).text

    with httpx2.Client(timeout=WAIT) as client, ThreadPoolExecutor(40) as pool:
        assert any("Too many people are signing in" in each for each in list(pool.map(finish, range(40))))
        eventually(lambda: "Too many" not in finish())


def test_a_forwarded_link_connects_only_its_visitors_own_account_or_nothing(bridge, provider, open_tab):
    eve = Visitor(bridge).sign_in("eve-token")
    bob = open_tab(eve.open("forge").url)
    alert = bob.page.get_by_role("alert")

    # Her provider's URL, before and after he has signed in. He is left with no code to hand back.
    bob.page.goto(eve.begin("forge"))
    at_provider(bob, "bob")
    expect(alert).to_contain_text("Nothing was connected")
    with_token(bob, "bob-token")
    expect(bob.button("Sign out")).to_be_visible()
    bob.page.goto(eve.begin("forge"))  # The provider knows him by now, and asks nothing.
    expect(alert).to_contain_text("A different user started this")
    assert bob.page.url == page_of(bridge, "forge")

    # Her callback, which would have him act as her at the service.
    bob.page.goto(provider.sign_in(eve.begin("forge"), "eve"))
    expect(alert).to_contain_text("Nothing was connected")
    assert credential_of(bridge, "bob", "forge") is credential_of(bridge, "eve", "forge") is None

    bob.button("Connect").click()
    expect(bob.page.locator(".status")).to_have_text("Connected")
    assert person_of(credential_of(bridge, "bob", "forge")) == "bob"
    assert credential_of(bridge, "eve", "forge") is None


def test_a_forwarded_step_of_a_sign_in_signs_nobody_in(bridge, provider, open_tab):
    eve, bob = Visitor(bridge), Visitor(bridge)
    eve.open()
    url = eve.submit("provider").onward
    for person in ("bob", "eve"):
        for has_begun_his_own in (False, True):
            bob.open()
            if has_begun_his_own:
                bob.submit("provider")
            page = bob.go(provider.sign_in(url, person))
            assert (page.user, page.url, bool(page.problem)) == (None, f"{bob.base}/connect", True)
    assert eve.open().user is None

    begun = eve.request("POST", f"{eve.base}/console/sign-in/begin")
    tab = open_tab(provider.sign_in(json.loads(begun.html)["url"], "eve"))
    expect(tab.page.get_by_role("main")).to_contain_text("began in another tab")
    assert "code=" not in tab.page.url


def test_a_refusal_or_an_outage_at_the_provider_is_explained_as_text(bridge, provider):
    cy = Visitor(bridge).sign_in("cy-token")
    page = cy.go(provider.sign_in(cy.begin("forge"), "cy", deny=True))
    assert page.problem.endswith("<b>The person said no</b>") and page.statuses == {"forge": "missing"}
    assert cy.open("forge").problem is None

    cy.submit("sign-out")
    provider.change(claims={})
    try:
        assert "names no tenant" in cy.go(provider.sign_in(cy.submit("provider").onward, "cy")).problem
        callback = provider.sign_in(cy.submit("provider").onward, "cy")
        provider.change(down=True)
        assert "cannot be used" in cy.go(callback).problem
    finally:
        provider.change(down=False, claims={"tenants": ["acme", "globex"]})


def test_signing_in_and_connecting_work_across_two_bridges_behind_nginx(
    serve, provider, valkey, open_tab, tmp_path, monkeypatch
):
    state = f'[state]\nurl = "{valkey.url}"\nseal_keys = ["{"k" * 64}"]\n'
    bridges = [serve(state + config(provider, "not known yet", "")) for _ in range(2)]
    with behind_nginx(bridges, tmp_path, monkeypatch) as url:
        text = config(provider, url, f'client_id = "{PUBLIC_CLIENT_ID}"')
        for bridge in bridges:
            assert "INFO reloaded" in bridge.reload(f'{state}[http]\npublic_url = "{url}"\n{text}')
        tab = open_tab(url.replace("/mcp", "/connect/forge"), ignore_https_errors=True)
        tab.button(PROVIDER_BUTTON).click()
        at_provider(tab, "ada")
        tab.button("Connect").click()
        at_provider(tab, "ada")
        expect(tab.page.locator(".status")).to_have_text("Connected")
        own = [each for each in tab.page.context.cookies() if "plugbridge" in each["name"]]
        assert [(each["name"], each["secure"]) for each in own] == [("__Host-plugbridge-visit", True)]
    for bridge in bridges:
        assert person_of(credential_of(bridge, "ada", "forge")) == "ada"
