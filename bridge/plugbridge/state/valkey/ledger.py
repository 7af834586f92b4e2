"""Spending in the shared store: a hash for each period, whose fields are JSON [tenant, user, unit]."""

import secrets
from collections import defaultdict, deque
from contextlib import suppress

from redis import ResponseError

from plugbridge.core import jsontext
from plugbridge.core.errors import CallError
from plugbridge.core.target import Amount
from plugbridge.state.ledger import FORMAT, Account, Hold
from plugbridge.state.valkey.server import REPORT_TIMEOUT, Server, is_rejection

_FORMAT_KEY = "plugbridge:budget:format"
_PERIOD_KEY = "plugbridge:budget:period:"
_HOLDS_KEY = "plugbridge:budget:holds:"
# A bridge's holds must outlast any outage or jump of the clock. This only clears up after a killed bridge.
HOLDS_SECONDS = 400 * 86_400
# After a bridge has exited, they need only outlast its requests that are still on their way.
CLOSED_HOLDS_SECONDS = 600

RESERVE, SETTLE = 1, 2

# KEYS are the format, this bridge's holds, and each account's period. Each account has four arguments after
# the first nine: its two fields, and their limits.
_SCRIPT = f"""
redis.call('SETNX', KEYS[1], {FORMAT})
local format = redis.call('GET', KEYS[1])
if format ~= '{FORMAT}' then return format end
local holds, id, step, request = KEYS[2], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local amount, room = {{ARGV[6], ARGV[7]}}, {{ARGV[8], ARGV[9]}}

-- ARGV[4] is the first request that the bridge still waits for, and ARGV[5] lists the holds to forget.
local awaited = math.max(ARGV[4], redis.call('HGET', holds, 'awaited') or 0)
redis.call('HSET', holds, 'awaited', string.format('%d', awaited))
redis.call('EXPIRE', holds, {HOLDS_SECONDS})
for done in string.gmatch(ARGV[5], '%S+') do redis.call('HDEL', holds, done) end
local last_step, held = unpack(cjson.decode(redis.call('HGET', holds, id) or '[0, [0, 0]]'))
if request < awaited or last_step >= step then return 0 end

local changes = {{}}
for key = 3, #KEYS do
    for unit = 1, 2 do
        local at = 9 + (key - 3) * 4 + unit
        local most, need = tonumber(ARGV[at + 2]), tonumber(room[unit])
        local used = tonumber(redis.call('HGET', KEYS[key], ARGV[at]) or 0)
        if step == {RESERVE} and need > 0 and most >= 0 and used + need > most then return key - 2 end
        table.insert(changes, {{KEYS[key], ARGV[at], math.max(amount[unit] - held[unit], -used)}})
    end
end
for _, change in ipairs(changes) do
    redis.call('HINCRBY', change[1], change[2], string.format('%d', change[3]))
end
redis.call('HSET', holds, id, cjson.encode({{step, amount}}))
return 0
"""


class ValkeyLedger:
    """Each request takes effect once, however often or late it arrives.

    The store notes each hold's last step in one hash for this bridge, and keeps the note until the bridge
    says that it has heard of the settlement. Requests are numbered, and the store ignores those that the
    bridge no longer waits for, so a late one cannot bring a forgotten hold back.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._holds_key = _HOLDS_KEY + secrets.token_hex(16)
        self._last_request = 0
        self._awaited: set[int] = set()
        # Holds that the store may forget, each with a number that none of its requests is above.
        self._settled = deque[tuple[int, str]]()

    async def reserve(self, hold: Hold) -> Account | None:
        async with self._server.needed("budgets"):
            # From here the store may apply it, even if its answer never comes.
            hold.needs_settling = True
            try:
                refused = await self._step(hold, RESERVE, hold.amount)
            except ResponseError as error:
                hold.needs_settling = not is_rejection(error)
                raise
        if not refused:
            return None
        hold.needs_settling = False
        return list(hold.accounts)[refused - 1]

    async def settle(self, hold: Hold, amount: Amount) -> None:
        if hold.settled:
            return
        async with self._server.needed("budgets"):
            await self._step(hold, SETTLE, amount)
        hold.settled = True
        self._settled.append((self._last_request, hold.id))

    async def spending(self, periods: list[str] | None) -> dict[Account, Amount]:
        redis = self._server.redis
        found = defaultdict[Account, dict[str, int]](dict)
        async with self._server.needed("budgets", timeout=REPORT_TIMEOUT):
            if (format := await redis.get(_FORMAT_KEY)) not in (None, str(FORMAT).encode()):
                raise _newer_format(format)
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

    async def check(self) -> None:
        """The server's faults end by themselves."""

    async def close(self) -> None:
        if self._last_request:
            with suppress(CallError):
                await self._server.command("budgets", "EXPIRE", self._holds_key, CLOSED_HOLDS_SECONDS)

    async def _step(self, hold: Hold, step: int, amount: Amount) -> int:
        request = self._last_request = self._last_request + 1
        self._awaited.add(request)
        first_awaited, done = min(self._awaited), []
        while self._settled and self._settled[0][0] < first_awaited:
            done.append(self._settled.popleft())
        keys = [_FORMAT_KEY, self._holds_key]
        arguments: list[int | str] = [hold.id, step, request, first_awaited, " ".join(id for _, id in done)]
        arguments += [*amount, *hold.room]
        for account, limit in hold.accounts.items():
            keys.append(_PERIOD_KEY + account.period)
            arguments += [jsontext.dumps([account.tenant, account.user, unit]) for unit in Amount._fields]
            arguments += limit
        try:
            answer = await self._server.redis.eval(_SCRIPT, len(keys), *keys, *arguments)
        except BaseException:
            self._settled.extendleft(reversed(done))
            raise
        finally:
            self._awaited.remove(request)
        if isinstance(answer, bytes):
            raise _newer_format(answer)
        return int(answer)


def _newer_format(found: bytes) -> ResponseError:
    return ResponseError(f"it has format {found.decode()}, from a newer plugbridge")
