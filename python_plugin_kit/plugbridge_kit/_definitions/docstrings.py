"""Splits a Google, NumPy or Sphinx docstring into a description and those of the parameters.

docstring_parser drops text that it does not expect, so it is given only the parameters' sections.
Everything else stays in the description as the author wrote it.
"""

import re

_TITLE = r"(?:Args|Arguments|Params|Parameters|Keyword Args|Keyword Arguments|Other Parameters)"
# Lines that are indented further than the section's first, with any blank lines among them.
_INDENTED = r"(?:\n*(?P=margin) +\S.*\n)"
# "x", "x, y : int" or "x: int". A capital marks prose, as in "Warning: ...", and dashes the next section.
_NUMPY_ENTRY = r"\n*(?P=margin)(?:[\w*]+(?:, *[\w*]+)*(?: +:.*)?|[a-z_]\w*:.*)\n(?! *---)"
_SPHINX_FIELD = r":(?:param|parameter|arg|argument|key|keyword|type) [^:\n]+:.*\n"

_SECTIONS = {
    # The entries are not indented if the title is the docstring's first line.
    "GOOGLE": rf"(?i:{_TITLE}):\n(?P<body>{_INDENTED}+|[a-z_]\w*(?: \(.*\))?:.*\n(?:[a-z_ ].*\n)*)",
    "NUMPYDOC": rf"(?i:{_TITLE})\n *-{{3,}}\n(?P<body>(?:{_NUMPY_ENTRY}{_INDENTED}*)+)",
    "REST": rf"(?P<body>{_SPHINX_FIELD}{_INDENTED}*)",
}
_TITLES = {"GOOGLE": "Args:\n", "NUMPYDOC": "Parameters\n----------\n", "REST": ""}


def parse_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The description of a handler, and that of each parameter by its name."""
    text = "".join(line.rstrip() + "\n" for line in docstring.splitlines())
    parameters: dict[str, str] = {}
    for style, section in _SECTIONS.items():
        matches = list(re.finditer(rf"^(?P<margin> *){section}", text, re.MULTILINE))
        for match in reversed(matches):
            entries = _entries(match["body"], style)
            if entries is not None:
                parameters = entries | parameters
                before, after = text[: match.start()], text[match.end() :]
                if before.endswith("\n\n"):
                    after = after.lstrip("\n")
                text = before + after
    return text.strip(), parameters


def _entries(body: str, style: str) -> dict[str, str] | None:
    """None if the section is malformed. It then stays in the description, so the model still reads it."""
    import textwrap

    import docstring_parser

    body = textwrap.dedent(body)
    if style == "GOOGLE":
        body = textwrap.indent(body, "    ")
    try:
        parsed = docstring_parser.parse(f"\n{_TITLES[style]}{body}", docstring_parser.DocstringStyle[style])
    except docstring_parser.ParseError:
        return None
    return {
        name.strip(): entry.description
        for entry in parsed.params
        for name in entry.arg_name.split(",")
        if entry.description
    }
