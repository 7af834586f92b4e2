"""`plugbridge usage`."""

import json
from collections.abc import Sequence
from contextlib import aclosing
from decimal import Decimal

from plugbridge.cli import BadUsage
from plugbridge.cli.lifecycle import load, run
from plugbridge.cli.tables import print_table
from plugbridge.config import Config
from plugbridge.config.spending import MICROS, BudgetConfig
from plugbridge.quotas.budget import Budget, Spent
from plugbridge.state import open_state

_JSON_KEYS = ("period", "tenant", "user", "tokens", "cost_micros")


def show(sources: Sequence[str], everything: bool, as_json: bool) -> None:
    config = load(sources)
    if config.budget is None and not everything:
        raise BadUsage("There is no [budget], so nothing is being recorded. --all shows what was before.")
    run(_show(config, everything, as_json))


async def _show(config: Config, everything: bool, as_json: bool) -> int:
    settings = config.budget or BudgetConfig()
    async with aclosing(open_state(config)) as state:
        spending = await Budget(state.ledger, settings).report(everything=everything)

    rows = [{key: getattr(each, key) for key in _JSON_KEYS} for each in spending]
    table = list(map(_row, spending))
    if as_json:
        print(json.dumps({"spending": rows}, indent=2, ensure_ascii=False))
    elif table:
        print_table(("PERIOD (UTC)", "TENANT", "USER", "TOKENS", "COST"), table)
    else:
        print("Nothing has been spent." if everything else "Nothing has been spent in this period.")
    return 0


def _row(spent: Spent) -> tuple[str, ...]:
    tokens, cost = f"{spent.tokens:,}", _money(spent.cost_micros)
    if spent.token_limit is not None:
        tokens += f" of {spent.token_limit:,}"
    if spent.cost_limit_micros is not None:
        cost += f" of {_money(spent.cost_limit_micros)}"
    return spent.period, spent.tenant, spent.user or "(all)", tokens, cost


def _money(micros: int) -> str:
    return f"{(Decimal(micros) / MICROS).normalize():,f}"
