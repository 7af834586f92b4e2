"""Checks a call's JSON: on the event loop if that is certain to be quick, and otherwise in a worker."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Raw

from plugbridge import schemas
from plugbridge.core import jsontext
from plugbridge.core.call import Call
from plugbridge.workers.pool import Workers

T = TypeVar("T")


class Checker:
    def __init__(self, workers: Workers | None) -> None:
        """With no workers, everything runs here. That suits `plugbridge check`, which has no other calls."""
        self._workers = workers

    def admit(self, call: Call) -> None:
        """Refuses a new call now, rather than when its result would find no room to wait for a worker."""
        if self._workers:
            self._workers.admit(call)

    async def run(self, call: Call, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a module-level function, which may take any time, away from the event loop."""
        if self._workers is None:
            return function(*(jsontext.decode(each) if isinstance(each, Raw) else each for each in arguments))
        return await self._workers.run(call, function, *arguments)

    async def validate(
        self, call: Call, validator: schemas.Validator, value: Any, repairs: schemas.Repairs | None = None
    ) -> schemas.Verdict:
        if not isinstance(value, Raw):
            verdict = schemas.check_briefly(validator, value, repairs)
            if verdict is not None:
                return verdict
        try:
            return await self.run(call, schemas.check_fully, validator.text, value, repairs)
        except ValueError as error:
            return [f"(root): cannot be checked: {error}"], None

    async def verify(self, call: Call, unparsed: Raw, max_depth: int) -> Raw:
        """For bulky JSON from a client or a plugin, which nothing has parsed. Raises as `jsontext.loads`."""
        text, problem = await self.run(call, jsontext.rewrite, str(unparsed, "utf-8"), max_depth)
        if problem == jsontext.TOO_DEEP:
            raise jsontext.TooDeep(max_depth)
        if problem:
            raise ValueError(problem)
        return Raw(text.encode())
