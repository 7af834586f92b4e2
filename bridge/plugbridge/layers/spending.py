"""Charges a call its tool's price, and whatever its plugin reports."""

from plugbridge.calls import Amount, Call, Handler, Outcome
from plugbridge.errors import CallError
from plugbridge.shared.budget import Budget


class Spending:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        # A free tool runs on a spent budget, to give a lesser result;
        # one that has reported spending does not.
        self._known_to_spend: dict[tuple[str, str], Amount] = {}

    def guard(self, inner: Handler) -> Handler:
        async def handle(call: Call) -> Outcome:
            target, key = call.target, (call.target.kind, call.target.name)
            most = Amount(target.reserve.tokens, target.reserve.micros + target.price)
            known = self._known_to_spend.get(key, Amount())
            async with self._budget.spend(call.caller, most, Amount(*map(max, most, known))) as tab:
                free = False
                try:
                    outcome = await inner(call)
                    free = outcome.asking is not None  # The round that answers is the one that pays.
                    return outcome
                except CallError as error:
                    free = error.code in ("blocked", "budget_exceeded")
                    raise
                finally:
                    price = target.price if call.sent and not free else 0
                    tab.spent = Amount(call.reported.tokens, call.reported.micros + price)
                    if any(call.reported):
                        seen = zip(known, call.reported, strict=True)
                        self._known_to_spend[key] = Amount(*(int(any(pair)) for pair in seen))

        return handle
