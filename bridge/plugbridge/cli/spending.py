"""`plugbridge usage`."""

import datetime
import json
from collections.abc import Sequence
from decimal import Decimal

import click

from plugbridge.cli.running import BadUsage, load, run
from plugbridge.cli.tables import print_table
from plugbridge.config import Config
from plugbridge.config.spending import MICROS, BudgetConfig
from plugbridge.core.errors import CallError
from plugbridge.quotas.budget import allowances, open_ledger, period_at
from plugbridge.store import open_store


def show(sources: Sequence[str], everything: bool, as_json: bool) -> None:
    config = load(sources)
    if config.budget is None and not everything:
        raise BadUsage("There is no [budget], so nothing is being recorded. --all shows what was before.")
    run(_show(config, everything, as_json))


async def _show(config: Config, everything: bool, as_json: bool) -> int:
    now = datetime.datetime.now(datetime.UTC)
    # The allowances in force, under their period's name and whether they are a user's.
    current = {
        (period_at(each.period, now)[0], is_user): each
        for each, is_user in zip(allowances(config.budget or BudgetConfig()), (False, True), strict=True)
    }
    store = open_store(config.state.url)
    ledger = open_ledger(config, store)
    try:
        spending = await ledger.spending(None if everything else sorted({period for period, _ in current}))
    except CallError as error:
        raise click.ClickException(error.message) from None
    finally:
        await ledger.close()
        if store:
            await store.close()

    rows, table = [], []
    for (period, tenant, user), (tokens, micros) in sorted(spending.items()):
        if tokens or micros:
            rows.append(
                {
                    "period": period,
                    "tenant": tenant,
                    "user": user or None,
                    "tokens": tokens,
                    "cost_micros": micros,
                }
            )
            limit = current.get((period, bool(user)))
            most_tokens = f" of {limit.tokens:,}" if limit and limit.tokens is not None else ""
            most_cost = f" of {_money(limit.cost)}" if limit and limit.cost is not None else ""
            table.append(
                (period, tenant, user or "(all)", f"{tokens:,}{most_tokens}", _money(micros) + most_cost)
            )
    if as_json:
        print(json.dumps({"spending": rows}, indent=2, ensure_ascii=False))
    elif table:
        print_table(("PERIOD (UTC)", "TENANT", "USER", "TOKENS", "COST"), table)
    else:
        print("Nothing has been spent." if everything else "Nothing has been spent in this period.")
    return 0


def _money(micros: int) -> str:
    return f"{(Decimal(micros) / MICROS).normalize():,f}"
