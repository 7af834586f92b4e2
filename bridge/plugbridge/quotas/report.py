"""Who has spent what, against which limit."""

import datetime

from msgspec import Struct

from plugbridge.config.spending import Allowance, BudgetConfig
from plugbridge.quotas.periods import allowances, period_at
from plugbridge.state.ledger import Ledger


class Spent(Struct):
    period: str
    tenant: str
    user: str | None
    """None for the tenant as a whole."""
    tokens: int
    cost_micros: int
    token_limit: int | None
    cost_limit_micros: int | None


async def spending_report(ledger: Ledger, config: BudgetConfig, *, everything: bool = False) -> list[Spent]:
    """For the current periods, or with `everything` for past ones too. Raises CallError."""
    now = datetime.datetime.now(datetime.UTC)
    # The allowances in force, under their period's name and whether they are a user's.
    current = {
        (period_at(each.period, now)[0], is_user): each
        for each, is_user in zip(allowances(config), (False, True), strict=True)
    }
    spending = await ledger.spending(None if everything else sorted({period for period, _ in current}))
    rows = []
    for (period, tenant, user), (tokens, micros) in sorted(spending.items()):
        if tokens or micros:
            limit = current.get((period, bool(user))) or Allowance()
            rows.append(Spent(period, tenant, user or None, tokens, micros, limit.tokens, limit.cost))
    return rows
