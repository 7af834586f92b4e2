"""Holds callers to their budgets: reserve what a piece of work may cost, then settle for what it did."""

import asyncio
import datetime
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from msgspec import Struct

from plugbridge.config.spending import Allowance, BudgetConfig, Period
from plugbridge.core.call import Caller
from plugbridge.core.concurrency import spawn
from plugbridge.core.errors import CallError, budget_exceeded
from plugbridge.core.target import NOTHING, Amount
from plugbridge.state.ledger import Account, Hold, Ledger, Limit
from plugbridge.telemetry.log import log

# The pause after a waiting settlement fails. Only one is tried at a time, so an outage costs next to nothing.
RETRY_INTERVAL = 1.0
# Settlements that wait for the store, at about 1 KB each. An outage adds only the calls that were under way,
# and those of tools that report spending without a reserve.
MAX_UNSETTLED = 10_000
# How long an answer, or the bridge's exit, waits for spending to be recorded.
# It is longer than the shared store's own timeout, which is what marks that store as down.
SETTLE_WAIT = 2.5
# Accounts whose last refusal is remembered, at about 400 bytes each.
MAX_REFUSALS = 10_000

_PERIOD_NAMES = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


@dataclass
class Charge:
    """Set `spent` as the work goes on. It is what is charged, however the work ends."""

    spent: Amount = NOTHING


class Spent(Struct):
    period: str
    tenant: str
    user: str | None
    """None for the tenant as a whole."""
    tokens: int
    cost_micros: int
    token_limit: int | None
    cost_limit_micros: int | None


class Budget:
    def __init__(self, ledger: Ledger, settings: BudgetConfig | None) -> None:
        self.settings = settings
        self._ledger = ledger
        self._unsettled: deque[tuple[Hold, Amount]] = deque()
        self._catching_up: asyncio.Task[None] | None = None
        self._refused: OrderedDict[Account, Amount] = OrderedDict()
        """For each account that refused the last work to ask it, the room that the work needed."""

    @asynccontextmanager
    async def spend(self, caller: Caller, most: Amount, room: Amount | None = None) -> AsyncIterator[Charge]:
        """Holds `most`. Raises `budget_exceeded` unless each budget has `room`, by default as much."""
        charge = Charge()
        if self.settings is None:
            yield charge
            return
        now, accounts, ends = datetime.datetime.now(datetime.UTC), {}, {}
        for allowance, user in zip(_allowances(self.settings), ("", caller.user), strict=True):
            period, end = period_at(allowance.period, now)
            account = Account(period, caller.tenant, user)
            accounts[account] = Limit(
                *(-1 if each is None else each for each in (allowance.tokens, allowance.cost))
            )
            ends[account] = end
        hold = Hold(accounts, most, most if room is None else room)
        admitted = False
        try:
            if any(hold.room):
                full = await self._ledger.reserve(hold)
                self._note_answer(hold, full)
                if full:
                    raise _refusal(hold, full, ends[full])
            admitted = True
            yield charge
        finally:
            if hold.needs_settling or any(charge.spent):
                task = asyncio.current_task()
                if admitted and not (task and task.cancelling()):
                    await self._settle(hold, charge.spent)
                else:  # A refusal or a cancellation does not wait for the store.
                    self._settle_later(hold, charge.spent)

    async def report(self, *, everything: bool = False) -> list[Spent]:
        """For the current periods, or with `everything` for past ones too. Raises CallError."""
        if self.settings is None:
            return []
        now = datetime.datetime.now(datetime.UTC)
        # The allowances in force, under their period's name and whether they are a user's.
        current = {
            (period_at(each.period, now)[0], is_user): each
            for each, is_user in zip(_allowances(self.settings), (False, True), strict=True)
        }
        spending = await self._ledger.spending(
            None if everything else sorted({period for period, _ in current})
        )
        refused = {each: NOTHING for each in self._refused if (each.period, bool(each.user)) in current}
        rows = []
        for account, (tokens, micros) in sorted((refused | spending).items()):
            if tokens or micros or account in refused:
                period, tenant, user = account
                limit = current.get((period, bool(user))) or Allowance()
                rows.append(Spent(period, tenant, user or None, tokens, micros, limit.tokens, limit.cost))
        return rows

    def refuses(self, spent: Spent) -> bool:
        """Whether the budget is used up, or still has too little for what this bridge last refused."""
        room = self._refused.get(Account(spent.period, spent.tenant, spent.user or ""), NOTHING)
        units = (
            (spent.tokens, room.tokens, spent.token_limit),
            (spent.cost_micros, room.micros, spent.cost_limit_micros),
        )
        return any(limit is not None and used + max(needed, 1) > limit for used, needed, limit in units)

    def _note_answer(self, hold: Hold, full: Account | None) -> None:
        if full is None:
            for account in hold.accounts:
                self._refused.pop(account, None)
            return
        self._refused[full] = hold.room
        if len(self._refused) > MAX_REFUSALS:
            self._refused.popitem(last=False)

    async def close(self) -> None:
        if self._catching_up:
            await asyncio.wait([self._catching_up], timeout=SETTLE_WAIT)
            self._catching_up.cancel()
        for hold, spent in self._unsettled:
            _log_unrecorded(hold, spent)

    async def _settle(self, hold: Hold, spent: Amount) -> None:
        settled = False
        try:
            with suppress(CallError, TimeoutError):
                async with asyncio.timeout(SETTLE_WAIT):
                    await self._ledger.settle(hold, spent)
                settled = True
        finally:
            if not settled:
                self._settle_later(hold, spent)

    def _settle_later(self, hold: Hold, spent: Amount) -> None:
        if len(self._unsettled) >= MAX_UNSETTLED:
            _log_unrecorded(hold, spent)
        else:
            self._unsettled.append((hold, spent))
        if self._catching_up is None or self._catching_up.done():
            self._catching_up = spawn(self._catch_up(), "recording spending")

    async def _catch_up(self) -> None:
        while self._unsettled:
            try:
                await self._ledger.settle(*self._unsettled[0])
            except CallError:
                # To the back, so that one which the store rejects does not hold up the rest.
                self._unsettled.rotate(-1)
                await asyncio.sleep(RETRY_INTERVAL)
            except Exception:
                log.exception("recording spending failed")
                _log_unrecorded(*self._unsettled.popleft())
            else:
                self._unsettled.popleft()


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
    return now.strftime(_PERIOD_NAMES[period]), ends[period]


def _allowances(config: BudgetConfig) -> tuple[Allowance, Allowance]:
    """The tenant's and the user's.

    One that is not set has no limits, so that its spending is still recorded.
    """
    unlimited = Allowance(period=(config.per_tenant or config.per_user or Allowance()).period)
    return config.per_tenant or unlimited, config.per_user or unlimited


def _refusal(hold: Hold, full: Account, reset_at: datetime.datetime) -> CallError:
    whose = "Your" if full.user else "Your tenant's"
    most = hold.amount
    if any(0 <= limit < need for limit, need in zip(hold.accounts[full], most, strict=True)):
        return budget_exceeded(
            f"{whose} whole budget is less than this could take ({most.tokens:,} tokens, "
            f"costing {most.micros / 1e6:f}). Send less, or have the operator raise the "
            "budget or lower max_output_tokens, `cost` or `reserve`.",
            None,
        )
    return budget_exceeded(f"{whose} budget for {full.period} has too little left.", reset_at)


def _log_unrecorded(hold: Hold, spent: Amount) -> None:
    log.error(
        "could not record %d tokens and %d micros for %s; the %d and %d held for it may stay charged",
        *spent,
        list(hold.accounts)[-1],
        *hold.amount,
    )
