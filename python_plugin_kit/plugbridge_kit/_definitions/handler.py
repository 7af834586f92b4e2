"""An author's function: what its signature and docstring say, and how it is run."""

import asyncio
import contextlib
import functools
import inspect
import types
import typing
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from plugbridge_kit._calls.call import Call, in_thread
from plugbridge_kit._calls.forking import children_end_here
from plugbridge_kit._context.context import INJECTED
from plugbridge_kit._definitions import callables
from plugbridge_kit._values import encoding
from plugbridge_kit._values.content import Result


def alternatives(hint: Any) -> list[Any]:
    """The members of a union, or the hint alone, without Annotated."""
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return alternatives(typing.get_args(hint)[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in typing.get_args(hint) for member in alternatives(argument)]
    return [hint]


class Handler:
    """A plain or async function or generator. `label` names it in errors, as in 'tool "search"'."""

    def __init__(self, function: Callable[..., Any], label: str) -> None:
        if isinstance(function, classmethod) or (callable(function) and callables.lacks_instance(function)):
            kind, name = label.split()[0], callables.name_of(function)
            publish = "resource(uri)" if kind == "resource" else kind
            raise TypeError(
                f"{label}: a method needs its object, so it cannot be published in the class body; "
                f"make the object first, then write plugin.{publish}(instance.{name})"
            )
        if not callable(function):
            raise TypeError(f"{label}: the handler must be a function, not {function!r}")
        self.label = label
        self._function = function
        self._is_async = callables.is_async(function)
        self.is_generator = callables.is_generator(function)
        self.docstring = callables.docstring_of(function)
        signature = callables.signature_of(function)
        try:
            hints = callables.hints_of(function, signature)
        except Exception as error:
            raise TypeError(
                f"{label}: cannot resolve its type hints ({error}); "
                "define or import each type at the top level of the module, above the function"
            ) from None
        self.return_hint: Any = hints.get("return", Any)
        # The parameters that the caller fills in, with their hints resolved.
        self.parameters: list[inspect.Parameter] = []
        self.injected: dict[str, Callable[[Call], object]] = {}
        self._positional: list[str] = []
        for parameter in signature.parameters.values():
            self._add(parameter.replace(annotation=hints.get(parameter.name, Any)))

    def _add(self, parameter: inspect.Parameter) -> None:
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            stars = "*" if parameter.kind is parameter.VAR_POSITIONAL else "**"
            raise TypeError(
                f"{self.label}: {stars}{name} has no schema; name each parameter, or take a list or a dict. "
                "If a decorator added it, give the decorator's wrapper @functools.wraps"
            )
        if name == "ctx" and parameter.annotation is Any:
            raise TypeError(f'{self.label}: write "ctx: Context"; the kit knows that parameter by its type')
        if parameter.kind is parameter.POSITIONAL_ONLY:
            self._positional.append(name)
        members = [typing.get_origin(member) or member for member in alternatives(parameter.annotation)]
        for kind, make in INJECTED.items():
            if kind in members:
                self.injected[name] = make
                return
        self.parameters.append(parameter)

    async def run(self, call: Call, arguments: dict[str, Any]) -> object:
        """Run the function to its end, sending what it yields; return its result."""
        for name, make in self.injected.items():
            arguments[name] = make(call)
        positional = [arguments.pop(name) for name in self._positional]
        start = functools.partial(self._function, *positional, **arguments)
        value = start() if self._is_async else await _in_thread(call, start)
        # Check the returned value too, since a plain decorator can wrap an async function.
        if inspect.isawaitable(value) or inspect.isasyncgen(value):
            value = await _on_loop(call, value)
        if inspect.isgenerator(value):
            generator = value
            value = await _in_thread(call, lambda: generator)
        return value


async def _on_loop(call: Call, work: Any) -> object:
    task = asyncio.current_task()
    assert task is not None
    call.interrupt = task.cancel
    if call.stopped:
        task.cancel()
    try:
        with children_end_here():
            if inspect.isawaitable(work):
                work = await work
            return await _stream_async(call, work) if inspect.isasyncgen(work) else work
    finally:
        call.interrupt = None


async def _stream_async(call: Call, generator: AsyncGenerator[object, Any]) -> object:
    async with contextlib.aclosing(generator):
        async for piece in generator:
            if isinstance(piece, Result) or call.stopped:
                return piece
            await call.outbox.send(encoding.chunk(piece))
    return None


async def _in_thread(call: Call, start: Callable[[], object]) -> object:
    def work() -> object:
        with children_end_here():
            value = start()
            return _stream_blocking(call, value) if inspect.isgenerator(value) else value

    return await in_thread(call, work)


def _stream_blocking(call: Call, generator: Generator[object, Any, object]) -> object:
    """A generator stays on one thread from start to close, as SQLite connections and locks need."""
    with contextlib.closing(generator):
        while not call.cancelled:
            try:
                piece = next(generator)
            except StopIteration as end:
                return end.value
            if isinstance(piece, Result):
                return piece
            call.outbox.send_blocking(encoding.chunk(piece))
    return None
