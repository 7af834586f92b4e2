"""Stores 36 MB of results in the folder that it is given, lets them expire, and prints what happened.

With "full", something else takes the rest of the disk first. It is a program, so that it can have a mount
namespace of its own.
"""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from plugbridge.core.errors import CallError
from plugbridge.state.records import Key, Room
from plugbridge.state.sqlite.records import SqliteRecords

MB = 10**6
HOUR = 3600


async def store(records, id, size, seconds):
    key, body = Key("kept", id), os.urandom(size)
    await records.add(key, b"value", seconds, Room.unlimited(size, "ada"))
    await records.write_body(key, body)
    return body


async def main(folder, situation):
    records, report = SqliteRecords(folder), {}
    records.start()
    for number in range(3):
        await store(records, f"old {number}", 12 * MB, HOUR)
    # This one is at the file's end, so it must move as the file shrinks.
    lasting = await store(records, "lasting", 2 * MB, 3 * HOUR)
    if situation == "too large":
        try:
            await store(records, "large", 30 * MB, HOUR)
        except CallError as error:
            report["refusal"] = error.code
    if situation == "full":
        with suppress(OSError), (folder / "other").open("wb", buffering=0) as other:
            for _ in range(100 * MB // 4096):
                other.write(bytes(4096))

    real = time.time
    time.time = lambda: real() + 2 * HOUR
    new = await store(records, "new", 20 * MB, HOUR)
    report["intact"] = [
        await records.read_body(Key("kept", id), 0, len(body)) == body
        for id, body in (("lasting", lasting), ("new", new))
    ]
    print(json.dumps(report))
    await records.close()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2]))
