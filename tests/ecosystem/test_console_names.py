"""Users' names in the console, where they stand beside ids and stay text."""

from playwright.sync_api import expect

from harness import MODERN
from harness.bridge import bearer, plugin
from harness.browser import Console, chromium, link_of
from harness.issuer import Issuer

NAME = "<b>Ada</b> " + "W" * 69
CONFIG = f"""
name_claim = "name"
{plugin("jobs")}
instance_per = "user"
tools.rows.approve = "admin"
"""


def test_a_name_stands_beside_the_id_in_every_view(serve):
    with Issuer() as issuer, chromium() as browser:
        bridge = serve(issuer.config + CONFIG, flags=["--console"])
        user = bridge.client(MODERN, bearer(issuer.sign(sub="u7", name=NAME)))
        user.call("jobs__rows", count=1).error()
        user.call("jobs__plain", tag="long")
        bridge.line_with("long started")
        secret = issuer.sign(name=NAME, scope="mcp plugbridge:admin")
        console = Console(browser, f"{link_of(bridge)}#key={secret}", viewport={"width": 400, "height": 800})
        expect(console.page.locator(".identity")).to_have_text(f"grace (acme) “{NAME}”")
        for view in ("approvals", "calls", "plugins"):
            console.go(view)
            expect(console.view).to_contain_text(f"u7 (acme) “{NAME}”")
            assert console.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
        assert console.errors == []
