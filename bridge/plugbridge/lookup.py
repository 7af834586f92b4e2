"""Finds what a request names, among all that exists for its caller."""

from collections.abc import Mapping

from msgspec.structs import replace

from plugbridge.catalog.links import Links
from plugbridge.core import jsontext, uris
from plugbridge.core.call import Caller, Request
from plugbridge.core.errors import CallError, UnknownName
from plugbridge.core.jsontext import Json
from plugbridge.core.target import Target
from plugbridge.own_tools import OwnTools, search
from plugbridge.plugins.registry import Registry
from plugbridge_kit._common.path_check import find_unsafe


class Lookup:
    def __init__(self, registry: Registry, own_tools: OwnTools) -> None:
        self.links = Links()
        self._registry = registry
        self._catalog = registry.catalog
        self._own_tools = own_tools

    async def find(self, request: Request, deadline: float) -> tuple[Target, Json]:
        """The target, and the arguments for it. Raises CallError."""
        if request.kind == "resource" and len(request.name) > uris.MAX_LENGTH:
            raise CallError("too_large", f"The URI is longer than {uris.MAX_LENGTH:,} characters.")
        if request.completing:
            return await self._find_completion(request)
        found = self._look_up(request)
        if found is None:
            # A confined caller must not learn that a plugin outside their toolsets is down.
            await self._registry.wait_for_owner(
                request.name if request.caller.sees(request.name) else "", deadline
            )
            found = self._look_up(request)
        own = self._own_tools.find(request) if found is None else None
        if own:
            return own, request.arguments
        if found is None and request.indirect:
            raise search.not_found(request.name)
        if found is None:
            raise UnknownName(request.kind, request.name)
        target, variables = found
        if variables:
            _check_variables(target, variables, request.caller)
        return target, Json(variables) if variables else request.arguments

    def _look_up(self, request: Request) -> tuple[Target, dict[str, str]] | None:
        """What lies outside the caller's toolsets does not exist."""
        found = self._catalog.find(request.kind, request.name, hidden_too=request.judging)
        spellings = uris.spellings(request.name) if request.kind == "resource" else ()
        if found is None and request.kind == "resource" and request.caller.sees(*spellings):
            return self._catalog.find_link(self.links.plugin_of(request.caller, request.name), request.name)
        return found if found and request.caller.sees(found[0].name, *spellings) else None

    async def _find_completion(self, request: Request) -> tuple[Target, Json]:
        await self._registry.started(request.name)
        if request.kind == "prompt":
            field, owner = "prompt_name", self._catalog.prompts.get(request.name)
        else:
            uri = uris.normalise(request.name)
            field, owner = (
                "resource_uri",
                self._catalog.templates.get(uri) or self._catalog.resources.get(uri),
            )
        if owner is None or not request.caller.sees(owner.name):
            raise UnknownName(request.kind, request.name)
        target = replace(owner, kind="completion", input_validator=None, repeatable=True)
        query = request.arguments.value
        if target.completes:
            # A completer may list a folder, by what was typed or by a variable that is already chosen.
            _check_variables(target, query["other_arguments"], request.caller)
            _check_variables(target, {query["argument"]: query["value"]}, request.caller)
        return target, Json({field: owner.own_name, **query})


def _check_variables(target: Target, values: Mapping[str, str], caller: Caller) -> None:
    """Raises CallError for a template's variable that could lead out of a folder."""
    if not caller.has(target.scopes):
        return  # The first layer refuses them, and they must not learn of the template's variables.
    if unsafe := find_unsafe(target.checked_variables, values):
        name, message = unsafe
        setting = f'unchecked_variables.{jsontext.dumps(target.own_name)} = ["{name}"]'
        raise CallError(
            "invalid_argument",
            message,
            suggestion=(
                "Give another value. If this one is safe for the plugin, its author can exempt the variable, "
                f"or the operator can set `{setting}` under [plugins.{target.plugin}]."
            ),
        )
