"""Shares a budget of bytes between the arguments of one tool, or the fields of one response."""

from collections.abc import Collection, Iterable

from plugbridge.adapters.openapi.operation import Schema
from plugbridge.adapters.openapi.writers import LONG, SHORT, Detail, Writer


def fitted(
    writer: Writer, parts: dict[str, Schema], depth: int, required: Collection[str] = ()
) -> dict[str, Schema]:
    """Every part has at least its outline. More is added in the order that a model needs it."""
    fitting = _Fitting(writer, parts, required)
    growing = fitting.deepen(parts, range(min(depth, 1) + 1))
    fitting.improve(parts, outer=LONG)
    fitting.deepen(growing, range(2, depth + 1))
    fitting.improve(parts, inner=SHORT)
    return {name: each.schema for name, each in fitting.written.items()}


class _Fitting:
    def __init__(self, writer: Writer, parts: dict[str, Schema], required: Collection[str]) -> None:
        self._required = set(required)
        self._writer = writer
        self._parts = parts
        self._details = dict.fromkeys(parts, Detail())
        self.written = {name: writer.write(part, Detail()) for name, part in parts.items()}
        self._room = writer.budget - sum(
            len(f'"{name}":,') + each.size for name, each in self.written.items()
        )

    def deepen(self, names: Iterable[str], depths: range) -> list[str]:
        """A level at a time. Returns those that reached the last depth, and have more to show."""
        for depth in depths:
            names = [name for name in self.improve(names, depth=depth) if not self.written[name].is_whole]
            if not names:
                break
        return list(names)

    def improve(self, names: Iterable[str], **change: int) -> list[str]:
        """Changes the detail of those that then fit, and returns them. Required and cheap ones go first."""
        details = {name: self._details[name]._replace(**change) for name in names}
        better = {name: self._writer.write(self._parts[name], detail) for name, detail in details.items()}
        growth = {name: each.size - self.written[name].size for name, each in better.items()}
        improved = []
        for name in sorted(growth, key=lambda name: (name not in self._required, growth[name])):
            if growth[name] <= max(self._room, 0):
                self._room -= growth[name]
                self._details[name], self.written[name] = details[name], better[name]
                improved.append(name)
        return improved
