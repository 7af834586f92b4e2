"""The scripts that keep the history in the shared store, under `plugbridge:history:`.

Entries are appended to numbered segments, each of three keys: the list `entries:<n>`, the string `index:<n>`
with a short line for each entry, and the hash `segment:<n>` with its oldest time and its size. `segments`
sorts the numbers by their newest time. The hash `state` has the format, the open segment and the total size.
"""

from plugbridge.state.history import FORMAT

PREFIX = "plugbridge:history:"
# What the store spends on an entry besides its text.
ENTRY_OVERHEAD = 16
# How long the store remembers each bridge's last batch, in case it is sent again.
LAST_BATCH_SECONDS = 86_400
# How long the store remembers where a segment's entries were moved, for the queries under way.
MOVED_SECONDS = 60

_COMMON = f"""
local prefix = '{PREFIX}'
local state, segments = prefix .. 'state', prefix .. 'segments'
local format = redis.call('HGET', state, 'format')
if format and format ~= '{FORMAT}' then
    return redis.error_reply('ERR it has format ' .. format .. ', from a newer plugbridge')
end
"""
_EDITING = rf"""{_COMMON}
-- The store may give a string that grows twice the room that it needs.
local function cost(index, entries)
    local size = 2 * #index
    for _, entry in ipairs(entries) do size = size + #entry + {ENTRY_OVERHEAD} end
    return size
end

local function fits(n, size, newest, most_bytes, most_seconds)
    local oldest, used = unpack(redis.call('HMGET', prefix .. 'segment:' .. n, 'oldest', 'size'))
    return oldest and used + size <= tonumber(most_bytes) and newest - oldest <= tonumber(most_seconds)
end

local function append(n, index, entries, oldest, newest)
    local segment, size = prefix .. 'segment:' .. n, cost(index, entries)
    redis.call('RPUSH', prefix .. 'entries:' .. n, unpack(entries))
    redis.call('APPEND', prefix .. 'index:' .. n, index)
    if tonumber(oldest) < tonumber(redis.call('HGET', segment, 'oldest') or math.huge) then
        redis.call('HSET', segment, 'oldest', oldest)
    end
    redis.call('HINCRBY', segment, 'size', size)
    redis.call('HINCRBY', state, 'size', size)
    if tonumber(redis.call('ZSCORE', segments, n) or 0) < tonumber(newest) then
        redis.call('ZADD', segments, newest, n)
    end
end

local function delete(n)
    local size = redis.call('HGET', prefix .. 'segment:' .. n, 'size') or 0
    redis.call('UNLINK', prefix .. 'entries:' .. n, prefix .. 'index:' .. n, prefix .. 'segment:' .. n)
    redis.call('ZREM', segments, n)
    redis.call('HINCRBY', state, 'size', 0 - size)
end

-- Deletes a segment. Returns what `append` needs to put back the entries that `keeps` accepts.
local function take(n, keeps)
    local all, position = redis.call('LRANGE', prefix .. 'entries:' .. n, 0, -1), 0
    local lines, entries = {{}}, {{}}
    for line in string.gmatch(redis.call('GET', prefix .. 'index:' .. n), '\n[^\n]*') do
        position = position + 1
        if keeps(position, line) then
            table.insert(lines, line)
            table.insert(entries, all[position])
        end
    end
    local oldest = redis.call('HGET', prefix .. 'segment:' .. n, 'oldest')
    local newest = redis.call('ZSCORE', segments, n)
    delete(n)
    return table.concat(lines), entries, oldest, newest
end
"""

# After the first eight arguments come a time and the end of a line for each entry to replace, and then
# the new entries.
WRITE = f"""{_EDITING}
local function remove(time, key)
    for _, n in ipairs(redis.call('ZRANGEBYSCORE', segments, time, '+inf')) do
        local begun = tonumber(redis.call('HGET', prefix .. 'segment:' .. n, 'oldest') or math.huge)
        local found = begun <= tonumber(time) and redis.call('GET', prefix .. 'index:' .. n)
        if found and string.find(found, key, 1, true) then
            local index, entries, oldest, newest = take(n, function(_, line) return line:sub(3) ~= key end)
            if #entries > 0 then append(n, index, entries, oldest, newest) end
            return
        end
    end
end

local writer, batch, oldest, newest, most_bytes, most_seconds, index, replaced = unpack(ARGV, 1, 8)
if redis.call('GET', prefix .. 'writer:' .. writer) == batch then return end
redis.call('SET', prefix .. 'writer:' .. writer, batch, 'EX', {LAST_BATCH_SECONDS})
redis.call('HSET', state, 'format', '{FORMAT}')
for i = 1, tonumber(replaced) do remove(ARGV[7 + 2 * i], ARGV[8 + 2 * i]) end
local entries = {{unpack(ARGV, 9 + 2 * replaced)}}
local n = redis.call('HGET', state, 'open') or '0'
if not fits(n, cost(index, entries), newest, most_bytes, most_seconds) then
    n = redis.call('HINCRBY', state, 'open', 1)
end
append(n, index, entries, oldest, newest)
"""

# Removes a segment that has expired. If there is none, it returns the total size.
EXPIRE = f"""{_EDITING}
local n, newest = unpack(redis.call('ZRANGE', segments, 0, 0, 'WITHSCORES'))
if n and tonumber(newest) < tonumber(ARGV[1]) then return delete(n) end
return tonumber(redis.call('HGET', state, 'size') or 0)
"""

# The DEL comes first, since a full store refuses a script only if its first write could take more room.
LEAD = f"""
local trimmer, writer, seconds = '{PREFIX}trimmer', unpack(ARGV)
if (redis.call('GET', trimmer) or writer) ~= writer then return 0 end
redis.call('DEL', trimmer)
if seconds ~= '0' then redis.call('SET', trimmer, writer, 'EX', seconds) end
return 1
"""

# A segment's index, and the length of each entry as JSON, which is quicker to read than a reply.
MEASURE = f"""
local lengths = {{}}
for i, entry in ipairs(redis.call('LRANGE', '{PREFIX}entries:' .. ARGV[1], 0, -1)) do lengths[i] = #entry end
return {{redis.call('GET', '{PREFIX}index:' .. ARGV[1]) or '', '[' .. table.concat(lengths, ',') .. ']'}}
"""

# `marks` has an x for each entry that goes. Nothing goes unless the index still begins as it did.
THIN = f"""{_EDITING}
local n, length, digest, marks, most_bytes, most_seconds = unpack(ARGV)
if redis.sha1hex(redis.call('GETRANGE', prefix .. 'index:' .. n, 0, length - 1)) ~= digest then return 0 end
local rank = redis.call('ZRANK', segments, n)
local previous = rank > 0 and redis.call('ZRANGE', segments, rank - 1, rank - 1)[1]
local index, entries, oldest, newest = take(n, function(at) return marks:sub(at, at) ~= 'x' end)
if #entries > 0 then
    -- Otherwise a long flood would leave a segment for each record of the other users.
    if previous and fits(previous, cost(index, entries), newest, most_bytes, most_seconds) then
        redis.call('SET', prefix .. 'moved:' .. n, previous, 'EX', {MOVED_SECONDS})
        n = previous
    end
    append(n, index, entries, oldest, newest)
end
return 1
"""

# The number and newest time of each segment that overlaps a span of time, the newest first.
LIST = f"""{_COMMON}
local all, found = redis.call('ZREVRANGEBYSCORE', segments, '+inf', ARGV[1], 'WITHSCORES'), {{}}
for i = 1, #all, 2 do
    local oldest = redis.call('HGET', prefix .. 'segment:' .. all[i], 'oldest')
    if oldest and tonumber(oldest) < tonumber(ARGV[2]) then
        table.insert(found, all[i])
        table.insert(found, all[i + 1])
    end
end
return found
"""

# The entries at these positions. If the segment was rewritten since its index was read, all that it has.
READ = f"""
local prefix, n, length, digest = '{PREFIX}', unpack(ARGV, 1, 3)
if redis.sha1hex(redis.call('GETRANGE', prefix .. 'index:' .. n, 0, length - 1)) ~= digest then
    n = redis.call('GET', prefix .. 'moved:' .. n) or n
    return redis.call('LRANGE', prefix .. 'entries:' .. n, 0, -1)
end
local found = {{}}
for i = 4, #ARGV do table.insert(found, redis.call('LINDEX', prefix .. 'entries:' .. n, ARGV[i])) end
return found
"""
