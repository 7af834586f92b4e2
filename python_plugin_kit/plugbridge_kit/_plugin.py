"""The object that an author builds a plugin on."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, Unpack, overload

import pydantic

from plugbridge_kit._calls.forking import disable_grpc_fork_handlers
from plugbridge_kit._definitions.callables import name_of
from plugbridge_kit._definitions.catalog import Catalog
from plugbridge_kit._definitions.settings import SettingsType
from plugbridge_kit._definitions.targets import Prompt, Resource, Sources, Tool, ToolOptions
from plugbridge_kit._values.content import Annotations, Icon
from plugbridge_proto.v1 import plugin_pb2 as pb

# Well above the bridge's 16 MiB, so that the operator's limit is the one that governs.
DEFAULT_MAX_REQUEST_BYTES = 64 * 1024 * 1024
# gRPC holds the limit in a signed 32-bit integer.
_LARGEST_REQUEST_LIMIT = 2**31 - 1

F = TypeVar("F", bound=Callable[..., Any])

# At import, because the author's module may open a gRPC channel of its own before it calls `run`.
disable_grpc_fork_handlers()
# Also at import, so that not even a child that the module starts inherits the secrets.
_SETTINGS_JSON = os.environ.pop("PLUGBRIDGE_SETTINGS", "")


class Plugin:
    """A set of tools, resources and prompts.

    Args:
        name: For people to read, and the name in spans. The operator chooses the plugin's id.
        version: The plugin's own version.
        instructions: Guidance for the model on using these tools together.
        settings: The model of the operator's settings, which handlers get as `ctx.settings`.
            Fields of type SecretStr or SecretBytes are secrets.
        lifespan: A function that yields once, or returns a context manager; plain or async.
            It starts before the first call and ends at shutdown. What it yields is `ctx.state`.
            It may take the settings as its one argument.
        max_request_bytes: The largest request that the plugin accepts.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "",
        instructions: str = "",
        settings: type[pydantic.BaseModel] | None = None,
        lifespan: Callable[[], Any] | Callable[[Any], Any] | None = None,
        max_request_bytes: int = DEFAULT_MAX_REQUEST_BYTES,
    ) -> None:
        if not 0 < max_request_bytes <= _LARGEST_REQUEST_LIMIT:
            raise ValueError(f"max_request_bytes must be from 1 to {_LARGEST_REQUEST_LIMIT}")
        if lifespan is not None and not callable(lifespan):
            raise TypeError("lifespan must be a function; pass it without calling it")
        self._lifespan = lifespan
        self._settings = SettingsType(settings)
        self._catalog = Catalog(
            pb.DescribeResponse(
                name=name,
                version=version,
                instructions=instructions,
                max_request_bytes=max_request_bytes,
                settings_schema_json=self._settings.schema_json,
            )
        )

    @property
    def name(self) -> str:
        """The name that the plugin was given."""
        return self._catalog.header.name

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(self, /, *, name: str | None = None, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...

    def tool(
        self, function: F | None = None, /, *, name: str | None = None, **options: Unpack[ToolOptions]
    ) -> F | Callable[[F], F]:
        """Publish a function as a tool, named after it unless `name` is given. It stays callable.

        The options are those of `add_tool`.
        """

        def publish(function: F) -> F:
            if isinstance(function, str):
                raise TypeError(f"to name a tool, write @plugin.tool(name={function!r})")
            self.add_tool(name_of(function) if name is None else name, function, **options)
            return function

        return publish if function is None else publish(function)

    def add_tool(self, name: str, handler: Callable[..., Any], **options: Unpack[ToolOptions]) -> None:
        """Publish `handler` as a tool.

        Args:
            name: Published as "<plugin id>__<name>".
            handler: A function or a generator, plain or async.
            title: A label for people.
            description: What the tool does; by default, the docstring.
            timeout: Seconds that a call may take, unless the operator says otherwise.
            background: A call may outlast the client, which then fetches the result later. Without a
                `timeout`, it has one hour.
            streaming: False makes calls cheaper for a function that takes the context, but reports no
                progress and sends the client no log lines. A generator always streams.
            read_only: The tool changes nothing, so the bridge may repeat a call.
            destructive: The tool may delete or overwrite something.
            idempotent: A second call has no further effect, so the bridge may repeat one.
            open_world: The tool reaches things outside its own data.
            input_schema: A JSON Schema in place of type hints. The handler then takes the argument dict.
            output_schema: A JSON Schema in place of the return hint.
            meta: Published as the tool's `_meta`.
            rate_limit: "per_tenant" and "per_user", each such as "60/minute". The bridge enforces them.
            icons: Pictures that a client may show for it.
            credentials: The names of the caller's own credentials that it reads from `ctx.credentials`.
        """
        self._catalog.add("tool", name, lambda: Tool(name, handler, options))

    def leave_out_tool(self, name: str, reason: str) -> None:
        """Tell the operator why a tool cannot be served. It holds the name until `remove_tool`."""
        if not all(isinstance(each, str) and each for each in (name, reason)):
            raise TypeError('write plugin.leave_out_tool("name", "the reason")')
        self._catalog.leave_out("tool", name, reason)

    def remove_tool(self, name: str) -> None:
        """Withdraw a tool. Like `add_tool`, this works while the plugin serves, and clients are told."""
        self._catalog.remove("tool", name)

    def resource(
        self,
        uri: str,
        *,
        name: str = "",
        title: str = "",
        description: str | None = None,
        mime_type: str = "",
        meta: Mapping[str, Any] | None = None,
        cache_ttl: float | None = None,
        complete: Sources = None,
        icons: Sequence[Icon] = (),
        annotations: Annotations | None = None,
        size: int | None = None,
        listed: bool = True,
        unchecked_variables: Sequence[str] = (),
        credentials: Sequence[str] = (),
    ) -> Callable[[F], F]:
        """Publish a function as a resource. A string is sent as it is, bytes as data, the rest as JSON.

        `uri` may be an RFC 6570 template, such as "notes/{id}", "files/{+path}" or "search{?q}". Each
        variable fills the parameter of that name. Clients may reuse what they read for `cache_ttl` seconds.
        With `listed=False` it is in no list, and is found through a `Link`. `complete` and `credentials`
        are as for `prompt`.

        The bridge refuses a variable that is unsafe as a path, such as "../x" or "/x". Those named in
        `unchecked_variables` may hold anything.
        """
        if not isinstance(uri, str) or not uri:
            raise TypeError('a resource needs a URI, as in @plugin.resource("stats")')

        def publish(function: F) -> F:
            self._catalog.add(
                "resource",
                uri,
                lambda: Resource(
                    uri,
                    function,
                    name=name,
                    title=title,
                    description=description,
                    mime_type=mime_type,
                    meta=meta,
                    cache_ttl=cache_ttl,
                    complete=complete,
                    icons=icons,
                    annotations=annotations,
                    size=size,
                    listed=listed,
                    unchecked_variables=unchecked_variables,
                    credentials=credentials,
                ),
            )
            return function

        return publish

    @overload
    def prompt(self, function: F, /) -> F: ...

    @overload
    def prompt(
        self,
        /,
        *,
        name: str | None = None,
        title: str = "",
        description: str | None = None,
        complete: Sources = None,
        icons: Sequence[Icon] = (),
        meta: Mapping[str, Any] | None = None,
        credentials: Sequence[str] = (),
    ) -> Callable[[F], F]: ...

    def prompt(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        title: str = "",
        description: str | None = None,
        complete: Sources = None,
        icons: Sequence[Icon] = (),
        meta: Mapping[str, Any] | None = None,
        credentials: Sequence[str] = (),
    ) -> F | Callable[[F], F]:
        """Publish a function as a prompt. It returns text, content or a Message, or a list of them.

        `complete` maps an argument's name to its possible values, or to a function that takes
        the text typed so far and returns suggestions. Those functions get the `credentials` too.
        """

        def publish(function: F) -> F:
            if isinstance(function, str):
                raise TypeError(f"to name a prompt, write @plugin.prompt(name={function!r})")
            chosen = name or name_of(function)
            self._catalog.add(
                "prompt",
                chosen,
                lambda: Prompt(
                    chosen,
                    function,
                    title=title,
                    description=description,
                    complete=complete,
                    icons=icons,
                    meta=meta,
                    credentials=credentials,
                ),
            )
            return function

        return publish if function is None else publish(function)

    def run(self) -> NoReturn:
        """Serve at $PLUGBRIDGE_ADDRESS until TERM or INT, then end the process."""
        from plugbridge_kit._serving.process import run

        run(self._catalog, self._lifespan, self._settings.read(_SETTINGS_JSON))
