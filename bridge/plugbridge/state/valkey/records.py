"""Records in the shared store, under `plugbridge:records:<kind>:`.

A record is the string `value:<id>`, and perhaps `body:<id>`, which expire by themselves. Three more keys
count the room that the kind takes: `expiry` sorts the ids, `sizes` has each one's size and owner, and `used`
has the totals.
"""

import math
from typing import Any

from plugbridge.state.records import PART_BYTES, RESERVE_SHARES, Full, Key, Room
from plugbridge.state.valkey.server import Server

_PURPOSE = "tasks, results and approvals"

# In every script, KEYS are the value, the body and the three that count, and ARGV[1] is the id.
# The store's own clock is used, so the bridges' need not agree.
_COMMON = """
local id, clock = ARGV[1], redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function count(owner, size)
    for _, field in ipairs({'all', 'of ' .. owner}) do
        if redis.call('HINCRBY', KEYS[5], field, size) == 0 then redis.call('HDEL', KEYS[5], field) end
    end
end
local function forget(id)
    local size, owner = string.match(redis.call('HGET', KEYS[4], id) or '', '^(%d+) (.*)$')
    if size then count(owner, 0 - size) end
    redis.call('HDEL', KEYS[4], id)
    redis.call('ZREM', KEYS[3], id)
end
local function keep(value, milliseconds)
    redis.call('SET', KEYS[1], value, 'PX', milliseconds)
    redis.call('PEXPIRE', KEYS[2], milliseconds)
    redis.call('ZADD', KEYS[3], now + milliseconds, id)
end
"""
# A request whose connection broke is sent again, so a record that is already there counts as added.
# The check for room is that of `Room.refusal`.
_ADD = f"""{_COMMON}
if redis.call('EXISTS', KEYS[1]) == 1 then return end
for _, expired in ipairs(redis.call('ZRANGEBYSCORE', KEYS[3], '-inf', now)) do forget(expired) end
forget(id)
local size, owner = ARGV[4], ARGV[5]
local own = (redis.call('HGET', KEYS[5], 'of ' .. owner) or 0) + size
local left = ARGV[7] - (redis.call('HGET', KEYS[5], 'all') or 0) - size
if own > tonumber(ARGV[6]) then return 'owner' end
if left < tonumber(ARGV[8]) and own * {RESERVE_SHARES} > left then return 'all' end
keep(ARGV[2], ARGV[3])
redis.call('HSET', KEYS[4], id, size .. ' ' .. owner)
count(owner, size)
"""
_SWAP = f"""{_COMMON}
if redis.call('GET', KEYS[1]) ~= ARGV[2] then return 0 end
keep(ARGV[3], ARGV[4])
return 1
"""
_REMOVE = f"""{_COMMON}
forget(id)
redis.call('UNLINK', KEYS[2])
return redis.call('DEL', KEYS[1])
"""
_WRITE_PART = """
local left = redis.call('PTTL', KEYS[1])
if left <= 0 then return end
redis.call('SETRANGE', KEYS[2], ARGV[2], ARGV[3])
redis.call('PEXPIRE', KEYS[2], left)
"""


class ValkeyRecords:
    def __init__(self, server: Server) -> None:
        self._server = server

    async def add(self, key: Key, value: bytes, seconds: float, room: Room) -> Full | None:
        full = await self._run(_ADD, key, value, _milliseconds(seconds), *room, room.reserved)
        if full is None:
            return None
        return "owner" if full == b"owner" else "all"

    async def get(self, key: Key) -> bytes | None:
        value: bytes | None = await self._server.command(_PURPOSE, "GET", _name(key.kind, f"value:{key.id}"))
        return value

    async def swap(self, key: Key, old: bytes, new: bytes, seconds: float) -> bool:
        return bool(await self._run(_SWAP, key, old, new, _milliseconds(seconds)))

    async def remove(self, key: Key) -> bool:
        return bool(await self._run(_REMOVE, key))

    async def values(self, kind: str) -> list[bytes]:
        async with self._server.needed(_PURPOSE):
            ids = await self._server.redis.zrange(_name(kind, "expiry"), 0, -1)
            names = [_name(kind, f"value:{id.decode()}") for id in ids]
            values = await self._server.redis.mget(names) if names else []
        return [value for value in values if value is not None]

    async def write_body(self, key: Key, body: bytes) -> None:
        # With its last part first, the string gets its whole size at once, and is never copied to grow.
        for start in reversed(range(0, len(body), PART_BYTES)):
            await self._run(_WRITE_PART, key, start, body[start : start + PART_BYTES])

    async def read_body(self, key: Key, offset: int, length: int) -> bytes:
        parts, name = [], _name(key.kind, f"body:{key.id}")
        for start in range(offset, offset + length, PART_BYTES):
            last = min(start + PART_BYTES, offset + length) - 1
            parts.append(await self._server.command(_PURPOSE, "GETRANGE", name, start, last))
        return b"".join(parts)

    async def generation(self) -> str:
        return await self._server.run_id(_PURPOSE)

    async def _run(self, script: str, key: Key, *arguments: object) -> Any:
        names = [
            _name(key.kind, each) for each in (f"value:{key.id}", f"body:{key.id}", "expiry", "sizes", "used")
        ]
        return await self._server.run(_PURPOSE, script, names, [key.id, *arguments])


def _name(kind: str, part: str) -> str:
    return f"plugbridge:records:{kind}:{part}"


def _milliseconds(seconds: float) -> int:
    return max(math.ceil(seconds * 1000), 1)
