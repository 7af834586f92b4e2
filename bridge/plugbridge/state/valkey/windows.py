"""Rate windows in Redis or Valkey: for each, a list of the times of its latest calls, the newest first."""

from collections.abc import Sequence

from plugbridge.state.valkey.server import Server
from plugbridge.state.windows import Refusal, Window

# Bridges that share a store must agree on this, whatever their versions.
_KEY = "plugbridge:rate:LIMITER/{key}/{calls}/{seconds}/second"

# Each key has two arguments: the calls that it allows, and in how many seconds.
_SCRIPT = """
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local full, longest = nil, 0
for i, key in ipairs(KEYS) do
    local calls, seconds = ARGV[2 * i - 1], tonumber(ARGV[2 * i])
    local oldest = tonumber(redis.call('LINDEX', key, calls - 1) or 0)
    local wait = oldest + seconds - now
    -- A call that is over a window ahead of now was counted before the clock was set back.
    if wait > longest and oldest < now + seconds then full, longest = i, wait end
end
if full then return {full - 1, tostring(longest)} end
for i, key in ipairs(KEYS) do
    redis.call('LPUSH', key, string.format('%.6f', now))
    redis.call('LTRIM', key, 0, ARGV[2 * i - 1] - 1)
    redis.call('EXPIRE', key, ARGV[2 * i])
end
"""


class ValkeyWindows:
    def __init__(self, server: Server) -> None:
        self._server = server

    async def take(self, windows: Sequence[Window]) -> Refusal | None:
        keys = [_KEY.format(key=key, calls=rate.calls, seconds=rate.seconds) for key, rate in windows]
        limits = [number for _, rate in windows for number in (rate.calls, rate.seconds)]
        refusal = await self._server.run("rate limits", _SCRIPT, keys, limits)
        return (refusal[0], float(refusal[1])) if refusal else None
