"""Holds callers to their budgets: reserve what a piece of work may cost, then settle for what it did."""

import asyncio
import datetime
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plugbridge.calls import NOTHING, Amount, Caller
from plugbridge.config import Config
from plugbridge.config.spending import Allowance, BudgetConfig, Period
from plugbridge.errors import CallError, budget_exceeded
from plugbridge.log import log
from plugbridge.shared.ledger import Account, Hold, Ledger, Limit

if TYPE_CHECKING:
    from plugbridge.shared.store import Store

# A settlement that finds the store down is tried this often, this many times. Then its reservation stands.
RETRY_INTERVAL = 2.0
ATTEMPTS = 150
# How long an answer, or the bridge's exit, waits for spending to be recorded.
SETTLE_WAIT = 2.0

_NAMES = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


@dataclass
class Tab:
    """Set `spent` as the work goes on. It is what is charged, however the work ends."""

    spent: Amount = NOTHING


def period_at(period: Period, now: datetime.datetime) -> tuple[str, datetime.datetime]:
    """The name of the period that holds this UTC moment, and its end."""
    hour = now.replace(minute=0, second=0, microsecond=0)
    day, one_day = hour.replace(hour=0), datetime.timedelta(days=1)
    ends = {
        "hour": hour + one_day / 24,
        "day": day + one_day,
        "week": day + one_day * (7 - day.weekday()),
        "month": (day.replace(day=28) + one_day * 4).replace(day=1),
    }
    return now.strftime(_NAMES[period]), ends[period]


def allowances(config: BudgetConfig) -> tuple[Allowance, Allowance]:
    """The tenant's and the user's.

    One that is not set has no limits, so that its spending is still recorded.
    """
    unlimited = Allowance(period=(config.per_tenant or config.per_user or Allowance()).period)
    return config.per_tenant or unlimited, config.per_user or unlimited


def open_ledger(config: Config, store: "Store | None") -> Ledger:
    if store:
        from plugbridge.shared.redis_ledger import RedisLedger

        return RedisLedger(store)
    from plugbridge.shared.sqlite_ledger import SqliteLedger

    return SqliteLedger(config.spending_file)


class Budget:
    def __init__(self, store: "Store | None") -> None:
        self._store = store
        self._config: BudgetConfig | None = None
        self._ledger: Ledger | None = None
        self._settling: set[asyncio.Task[None]] = set()

    def configure(self, config: Config) -> None:
        self._config = config.budget
        if config.budget and self._ledger is None:
            self._ledger = open_ledger(config, self._store)

    @asynccontextmanager
    async def spend(self, caller: Caller, most: Amount, room: Amount | None = None) -> AsyncIterator[Tab]:
        """Raises `budget_exceeded` unless each budget has `room`, which by default is the `most` to
        be held.
        """
        tab, ledger = Tab(), self._ledger
        if self._config is None or ledger is None:
            yield tab
            return
        now, accounts, ends = datetime.datetime.now(datetime.UTC), {}, {}
        for allowance, user in zip(allowances(self._config), ("", caller.user), strict=True):
            period, end = period_at(allowance.period, now)
            account = Account(period, caller.tenant, user)
            accounts[account] = Limit(
                *(-1 if each is None else each for each in (allowance.tokens, allowance.cost))
            )
            ends[account] = end
        hold = Hold(accounts, most, most if room is None else room)
        reserved = False
        try:
            if any(hold.room):
                reserved = True  # Or it may be, if this is cancelled or the store answers late.
                if full := await ledger.reserve(hold):
                    reserved = False
                    whose = "Your" if full.user else "Your tenant's"
                    if any(0 <= limit < need for limit, need in zip(accounts[full], most, strict=True)):
                        raise budget_exceeded(
                            f"{whose} whole budget is less than this could take ({most.tokens:,} tokens, "
                            f"costing {most.micros / 1e6:f}). Send less, or have the operator raise the "
                            "budget or lower max_output_tokens, `cost` or `reserve`.",
                            None,
                        )
                    raise budget_exceeded(
                        f"{whose} budget for {full.period} has too little left.", ends[full]
                    )
            yield tab
        finally:
            if reserved or any(tab.spent):
                task = asyncio.create_task(self._settle(ledger, hold, tab.spent))
                self._settling.add(task)
                task.add_done_callback(self._settling.discard)
                if not (current := asyncio.current_task()) or not current.cancelling():
                    await asyncio.wait([task], timeout=SETTLE_WAIT)

    async def close(self) -> None:
        if self._settling:
            await asyncio.wait(self._settling, timeout=SETTLE_WAIT)
        for task in self._settling:
            task.cancel()
        if self._ledger:
            await self._ledger.close()

    async def _settle(self, ledger: Ledger, hold: Hold, spent: Amount) -> None:
        for _ in range(ATTEMPTS):
            with suppress(CallError):
                return await ledger.settle(hold, spent)
            await asyncio.sleep(RETRY_INTERVAL)
        return log.error("could not record %d tokens and %d micros for %s", *spent, list(hold.accounts)[-1])
