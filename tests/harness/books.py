"""A budget on a real store, with no bridge around it."""

import asyncio
from contextlib import asynccontextmanager

from harness import WAIT
from harness.bridge import plugin
from plugbridge.config import load
from plugbridge.config.units import Rate
from plugbridge.core.call import Caller
from plugbridge.core.errors import CallError
from plugbridge.core.target import Amount
from plugbridge.quotas.budget import Budget, open_ledger
from plugbridge.quotas.rates import open_windows
from plugbridge.state.connection import Store

CALLER = Caller(correlation_id="c")
PRICE = Amount(0, 7)


def configuration(folder, text=""):
    (folder / "plugbridge.toml").write_text(plugin("good") + "[budget]\n" + text)
    return load([str(folder / "plugbridge.toml")])


class Books:
    """A budget and rate windows, as a bridge holds them."""

    def __init__(self, folder, url):
        config = configuration(folder)
        self.store = url and Store(url)
        self.budget = Budget(self.store)
        self.budget.configure(config)
        self.ledger = open_ledger(config, self.store)
        self.windows = open_windows(self.store)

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
        await (books.store or books.ledger).close()


async def code_of(work):
    try:
        await work()
    except CallError as error:
        return error.code
    return "ok"


async def codes_of(work, count):
    return set(await asyncio.gather(*(code_of(work) for _ in range(count))))
