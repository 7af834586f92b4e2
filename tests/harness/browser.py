"""The console in a real browser."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from harness import WAIT
from harness.programs import needs

# Without these, Chromium calls its makers at every start.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Some violations are reported only as this event.
REPORT_VIOLATIONS = (
    "addEventListener('securitypolicyviolation', (event) => console.error('CSP', event.violatedDirective))"
)


@contextmanager
def chromium():
    path = needs("chromium")
    expect.set_options(timeout=WAIT * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


def link_of(bridge):
    return re.search(r"http://\S+", bridge.line_with("the console is at"))[0]


def shows(place, *texts):
    for text in texts:
        expect(place).to_contain_text(text, use_inner_text=True)


class Console:
    """One tab, which collects every error that the browser reports."""

    def __init__(self, browser, link, **options):
        self.address = link.partition("#")[0]
        self.errors = []
        self.page = browser.new_context(**options).new_page()
        self.page.set_default_timeout(WAIT * 1000)
        self.page.add_init_script(REPORT_VIOLATIONS)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", self._hear)
        self.page.goto(link)
        self.result = self.page.get_by_role("region", name="Result")
        self.view = self.page.locator("main > :not([hidden])")

    def _hear(self, message):
        if message.type == "error":
            self.errors.append(message.text)

    def excuse(self, pattern):
        """A browser reports each failed request, though the page has dealt with it."""
        self.errors[:] = [each for each in self.errors if not re.search(pattern, each)]

    def go(self, route):
        self.page.goto(f"{self.address}#/{route}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, name):
        return self.view.get_by_label(name, exact=True)

    def run(self, tool, **fields):
        self.go(f"tools/{tool}")
        expect(self.page.get_by_role("heading", name=tool, exact=True)).to_be_visible()
        for name, text in fields.items():
            self.field(name).fill(text)
        self.button("Run").click()

    def polled(self, path):
        """Returns once the page has drawn an answer to a new request for that route."""
        for _ in range(2):
            with self.page.expect_response(re.compile(f"/{path}")):
                pass
