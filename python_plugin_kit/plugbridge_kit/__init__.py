"""Write a plugbridge plugin in Python: make a `Plugin`, decorate functions, call `run()`."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Audio",
    "BudgetExceeded",
    "Context",
    "File",
    "Image",
    "Link",
    "LlmGateway",
    "Message",
    "Plugin",
    "Result",
    "ToolError",
]

if TYPE_CHECKING:
    from ._content import Audio, File, Image, Link, Message, Result
    from ._context import Context
    from ._errors import BudgetExceeded, ToolError
    from ._gateway import LlmGateway
    from ._plugin import Plugin
else:
    # Loaded on first use: the bridge imports this package for two small modules, and
    # should not wait for pydantic and protobuf on their account.
    _HOMES = {
        "Audio": "_content",
        "BudgetExceeded": "_errors",
        "Context": "_context",
        "File": "_content",
        "Image": "_content",
        "Link": "_content",
        "LlmGateway": "_gateway",
        "Message": "_content",
        "Plugin": "_plugin",
        "Result": "_content",
        "ToolError": "_errors",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
