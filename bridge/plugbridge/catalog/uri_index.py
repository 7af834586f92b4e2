"""Finds the resource or the template that serves a URI."""

from plugbridge.core.target import Target
from plugbridge_kit._common.uri_template import Template

# Resources by URI, and templates in the order in which they are tried. None stands for what is withheld.
_Readable = tuple[dict[str, Target | None], list[tuple[Template, Target | None]]]


class UriIndex:
    def __init__(self, offers: list[tuple[Template | None, Target]], published: dict[str, Target]) -> None:
        """`offers` includes what is withheld, and `published` does not."""
        self._listed: _Readable = {}, []
        self._unlisted: _Readable = {}, []
        for template, offer in offers:
            target = published.get(offer.name)
            if target is not None and target is not offer:
                continue  # It is withheld, and the lock gives its very name to another plugin.
            resources, templates = self._listed if offer.listed else self._unlisted
            if template:
                templates.append((template, target))
            else:
                resources[offer.name] = target

    def match(self, uri: str) -> tuple[Target | None, dict[str, str]] | None:
        for resources, templates in (self._listed, self._unlisted):
            if uri in resources:
                return resources[uri], {}
            for template, target in templates:
                variables = template.match(uri)
                if variables is not None:
                    return target, variables
        return None
