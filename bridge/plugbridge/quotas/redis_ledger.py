"""Spending in Redis or Valkey: a hash for each period, whose fields are JSON [tenant, user,
"tokens" or "micros"].
"""

from collections import defaultdict
from typing import Any

from redis import ResponseError

from plugbridge.core import jsontext
from plugbridge.core.target import Amount
from plugbridge.quotas.ledger import FORMAT, Account, Hold, newer_format
from plugbridge.store.connection import REPORT_TIMEOUT, Store, is_rejection

_FORMAT_KEY = "plugbridge:budget:format"
_PERIOD_KEY = "plugbridge:budget:period:"
_HOLD_KEY = "plugbridge:budget:hold:"
# A hold is remembered so that a request which arrives twice, or late, changes nothing.
# While it is open, that must outlast its call; afterwards, only the retries.
OPEN_HOLD_SECONDS = 7 * 86_400
SETTLED_HOLD_SECONDS = 600

# Step 1 reserves and step 2 settles. Each key after the first two has four arguments after the first six.
_SCRIPT = f"""
redis.call('SETNX', KEYS[1], {FORMAT})
local format = redis.call('GET', KEYS[1])
if format ~= '{FORMAT}' then return format end
local step, held = tonumber(ARGV[1]), redis.call('HMGET', KEYS[2], 'step', '1', '2')
if tonumber(held[1] or 0) >= step then return 0 end
for key = 3, step == 1 and #KEYS or 0 do
    for unit = 1, 2 do
        local at = 6 + (key - 3) * 4 + unit
        local most, need = tonumber(ARGV[at + 2]), tonumber(ARGV[4 + unit])
        local used = tonumber(redis.call('HGET', KEYS[key], ARGV[at]) or 0)
        if need > 0 and most >= 0 and used + need > most then return key - 2 end
    end
end
for key = 3, #KEYS do
    for unit = 1, 2 do
        local change = tonumber(ARGV[2 + unit]) - tonumber(held[1 + unit] or 0)
        redis.call('HINCRBY', KEYS[key], ARGV[6 + (key - 3) * 4 + unit], string.format('%d', change))
    end
end
redis.call('HSET', KEYS[2], 'step', step, '1', ARGV[3], '2', ARGV[4])
redis.call('EXPIRE', KEYS[2], ARGV[2])
return 0
"""


class RedisLedger:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._script = store.redis.register_script(_SCRIPT)

    async def reserve(self, hold: Hold) -> Account | None:
        async with self._store.needed("budgets"):
            # From here the store may apply it, even if its answer never comes.
            hold.needs_settling = True
            try:
                refused = await self._step(hold, 1, OPEN_HOLD_SECONDS, hold.amount)
            except ResponseError as error:
                hold.needs_settling = not is_rejection(error)
                raise
        if not refused:
            return None
        hold.needs_settling = False
        return list(hold.accounts)[refused - 1]

    async def settle(self, hold: Hold, amount: Amount) -> None:
        async with self._store.needed("budgets"):
            await self._step(hold, 2, SETTLED_HOLD_SECONDS, amount)

    async def spending(self, periods: list[str] | None) -> dict[Account, Amount]:
        redis: Any = self._store.redis
        found = defaultdict[Account, dict[str, int]](dict)
        async with self._store.needed("budgets", timeout=REPORT_TIMEOUT):
            if (format := await redis.get(_FORMAT_KEY)) not in (None, str(FORMAT).encode()):
                raise ResponseError(newer_format("it", format.decode()))
            if periods is None:
                periods = [
                    key.decode().removeprefix(_PERIOD_KEY)
                    async for key in redis.scan_iter(f"{_PERIOD_KEY}*", 1000)
                ]
            for period in periods:
                async for field, amount in redis.hscan_iter(_PERIOD_KEY + period, count=1000):
                    tenant, user, unit = jsontext.decode(field)
                    found[Account(period, tenant, user)][unit] = int(amount)
        return {account: Amount(**units) for account, units in found.items()}

    async def close(self) -> None:
        """The store is the bridge's to close."""

    async def _step(self, hold: Hold, step: int, remember: int, amount: Amount) -> int:
        keys = [_FORMAT_KEY, _HOLD_KEY + hold.id]
        arguments: list[int | str] = [step, remember, *amount, *hold.room]
        for account, limit in hold.accounts.items():
            keys.append(_PERIOD_KEY + account.period)
            arguments += [jsontext.dumps([account.tenant, account.user, unit]) for unit in Amount._fields]
            arguments += limit
        answer = await self._script(keys, arguments)
        if isinstance(answer, bytes):
            raise ResponseError(newer_format("it", answer.decode()))
        return int(answer)
