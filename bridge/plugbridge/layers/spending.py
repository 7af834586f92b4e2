"""Charges a call its tool's price, and whatever its plugin reports."""

from collections import OrderedDict

from plugbridge.core.call import Call, Handler
from plugbridge.core.errors import CallError
from plugbridge.core.outcome import Outcome
from plugbridge.core.target import NOTHING, Amount
from plugbridge.quotas.budget import Budget

# Pairs of a user and a tool that are remembered as spending, at about 400 bytes each.
# Forgetting the least recently used lets that user overshoot with that tool once more.
MAX_KNOWN = 50_000

# The tenant, the user, and the target's kind and name.
_Key = tuple[str, str, str, str]


class Spending:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        # A free tool runs on a spent budget, to give a lesser result, unless it has reported spending for
        # this user. The value is the room that it then needs: 1 of each unit that it has reported.
        self._known_to_spend: OrderedDict[_Key, Amount] = OrderedDict()

    async def charge(self, call: Call, inner: Handler) -> Outcome:
        target, caller = call.target, call.caller
        key = (caller.tenant, caller.user, target.kind, target.name)
        most = Amount(target.reserve.tokens, target.reserve.micros + target.price)
        room = Amount(*map(max, most, self._recall(key)))
        async with self._budget.spend(caller, most, room) as charge:
            free = False
            try:
                outcome = await inner(call)
                free = outcome.questions is not None  # The round that answers is the one that pays.
                return outcome
            except CallError as error:
                # A plugin may use any code, so only the bridge's own refusal waives the price.
                free = error.source == "bridge" and error.code in ("blocked", "budget_exceeded")
                raise
            finally:
                price = target.price if call.state.sent and not free else 0
                charge.spent = Amount(call.state.reported.tokens, call.state.reported.micros + price)
                if any(call.state.reported):
                    self._remember(key, call.state.reported)

    def _recall(self, key: _Key) -> Amount:
        if key not in self._known_to_spend:
            return NOTHING
        self._known_to_spend.move_to_end(key)
        return self._known_to_spend[key]

    def _remember(self, key: _Key, reported: Amount) -> None:
        units = zip(self._recall(key), reported, strict=True)
        self._known_to_spend[key] = Amount(*(int(any(pair)) for pair in units))
        if len(self._known_to_spend) > MAX_KNOWN:
            self._known_to_spend.popitem(last=False)
