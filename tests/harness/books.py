"""A budget on a real store, with no bridge around it."""

import asyncio
from contextlib import asynccontextmanager

from harness import WAIT
from harness.bridge import plugin
from plugbridge.config import Config, load
from plugbridge.config.settings import StateConfig
from plugbridge.config.spending import BudgetConfig
from plugbridge.config.units import Rate
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError
from plugbridge.core.target import Amount
from plugbridge.quotas.budget import Budget
from plugbridge.state import open_state

CALLER = Caller(correlation_id="c")
PRICE = Amount(0, 7)


def configuration(folder, text=""):
    (folder / "plugbridge.toml").write_text(plugin("good") + "[budget]\n" + text)
    return load([str(folder / "plugbridge.toml")])


def state_at(url=None, folder=None):
    """A bridge's state, in that store or else in that folder. The caller closes it."""
    file = folder and folder / "plugbridge-spending.sqlite"
    return open_state(Config(state=StateConfig(url=url, dir=folder, file=file)))


class Books:
    """A budget and rate windows, as a bridge holds them."""

    def __init__(self, folder, url):
        configuration(folder)  # For the commands that a test runs beside it.
        self.state = state_at(url, folder)
        self.ledger = self.state.ledger
        self.windows = self.state.windows
        self.budget = Budget(self.ledger, BudgetConfig())

    async def priced(self):
        async with self.budget.spend(CALLER, PRICE) as tab:
            tab.spent = PRICE

    async def limited(self):
        assert await self.windows.take([("key", Rate(10_000, "hour"))]) is None

    async def comes_to(self, micros):
        async with asyncio.timeout(WAIT):
            while True:
                try:
                    if {each.micros for each in (await self.ledger.spending(None)).values()} == {micros}:
                        return
                except CallError:
                    pass
                await asyncio.sleep(0.02)


@asynccontextmanager
async def open_books(folder, url=None):
    books = Books(folder, url)
    try:
        yield books
    finally:
        await books.budget.close()
        await books.state.aclose()


async def code_of(work):
    try:
        await work()
    except CallError as error:
        return error.code
    return "ok"


async def codes_of(work, count):
    return set(await asyncio.gather(*(code_of(work) for _ in range(count))))
