"""Sessions in the shared store.

Each is a hash, `plugbridge:session:<id>`, that expires when it has been idle. Its field `record` is JSON
with a format version. Each setting is a field of its own, so two bridges can change different ones at once.
A session that was ended keeps only the field `ended`, which tells it from one that the store has lost.
The store may miss or forget an ending, so the bridge that ended a session says so again on reconnecting.
"""

import asyncio
import time
from typing import Any

import msgspec

from plugbridge.core.errors import CallError
from plugbridge.state.sessions import FORMAT, UNUSABLE, Change, Record, SessionStore, Stored, Verdict
from plugbridge.state.valkey.server import Server

# How soon endings that the store did not take are sent again.
RETRY_INTERVAL = 0.5

# In these scripts KEYS are the session and its user's sessions by last use. ARGV begins with its id, the time
# and the milliseconds that it lasts.
_KEEP = """
redis.call('PEXPIRE', KEYS[1], ARGV[3])
redis.call('ZADD', KEYS[2], ARGV[2], ARGV[1])
redis.call('PEXPIRE', KEYS[2], ARGV[3])
"""
_USE = f"""
if redis.call('HGET', KEYS[1], 'owner') == KEYS[2] then {_KEEP} end
return redis.call('HGETALL', KEYS[1])
"""
_SAVE = f"""
if redis.call('HEXISTS', KEYS[1], 'ended') == 1 then return {{}} end
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'owner', KEYS[2])
for i = 5, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
{_KEEP}
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', ARGV[2] - ARGV[3])
return redis.call('ZRANGE', KEYS[2], 0, -1 - ARGV[4])
"""
_END = """
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'ended', 1)
redis.call('PEXPIRE', KEYS[1], ARGV[3])
redis.call('ZREM', KEYS[2], ARGV[1])
"""
_DROP = """
if redis.call('HEXISTS', KEYS[1], 'ended') == 0 then redis.call('DEL', KEYS[1]) end
redis.call('ZREM', KEYS[2], ARGV[1])
"""
_CHANGE = """
if redis.call('HEXISTS', KEYS[1], 'record') == 0 then return end
if #ARGV == 2 then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) else redis.call('HDEL', KEYS[1], ARGV[1]) end
"""


class ValkeySessions(SessionStore):
    def __init__(self, server: Server) -> None:
        super().__init__()
        self.may_lack_endings = asyncio.Event()
        self._server = server

    async def use(self, id: str, owner: tuple[str, str], timeout: float) -> Stored | Verdict | None:
        if id in self._ended:
            return UNUSABLE
        items = await self._run(_USE, id, owner, timeout)
        fields = {name.decode(): value.decode() for name, value in zip(items[::2], items[1::2], strict=True)}
        if not fields:
            return None
        if fields.pop("owner", None) != _index(owner):
            return UNUSABLE
        text = fields.pop("record")
        if msgspec.json.decode(text)["format"] != FORMAT:
            return UNUSABLE  # A later release wrote it.
        return Stored(msgspec.json.decode(text, type=Record), [Change(*each) for each in fields.items()])

    async def save(self, id: str, session: Stored, timeout: float, most: int) -> list[str]:
        fields = [part for change in session.changes for part in change]
        record = msgspec.json.encode(session.record)
        oldest = await self._run(_SAVE, id, session.record.owner, timeout, most, "record", record, *fields)
        return [each.decode() for each in oldest]

    async def change(self, id: str, change: Change) -> None:
        await self._server.run("sessions", _CHANGE, [_key(id)], [part for part in change if part is not None])

    async def drop(self, id: str, owner: tuple[str, str]) -> None:
        await self._server.run("sessions", _DROP, [_key(id), _index(owner)], [id])

    async def end(self, id: str, owner: tuple[str, str], timeout: float) -> None:
        await super().end(id, owner, timeout)
        try:
            await self._run(_END, id, owner, timeout)
        except CallError:
            self.may_lack_endings.set()
            raise

    async def restore_endings(self) -> None:
        """Runs for ever."""
        while await self.may_lack_endings.wait():
            self.may_lack_endings.clear()
            try:
                for id, (owner, timeout) in reversed(list(self._ended.items())):
                    await self._run(_END, id, owner, timeout)
            except CallError:
                self.may_lack_endings.set()
                await asyncio.sleep(RETRY_INTERVAL)

    async def _run(self, script: str, id: str, owner: tuple[str, str], timeout: float, *more: Any) -> Any:
        arguments = [id, round(time.time() * 1000), max(round(timeout * 1000), 1), *more]
        return await self._server.run("sessions", script, [_key(id), _index(owner)], arguments)


def _key(id: str) -> str:
    return f"plugbridge:session:{id}"


def _index(owner: tuple[str, str]) -> str:
    return f"plugbridge:sessions:{msgspec.json.encode(owner).decode()}"
