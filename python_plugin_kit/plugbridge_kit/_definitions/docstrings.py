"""Splits a Google, NumPy or Sphinx docstring into a description and those of the parameters.

docstring_parser drops text that it does not expect, so it is given only the parameters' sections.
Everything else stays in the description as the author wrote it.
"""

import re
import textwrap

_TITLE = r"(?:Args|Arguments|Params|Parameters|Keyword Args|Keyword Arguments|Other Parameters)"
# Lines that are indented further than the section's first, with any blank lines among them.
_INDENTED = r"(?:\n*(?P=margin) +\S.*\n)"
# "x", "x, y : int" or "x: int". Dashes under a line make it the next section's title.
_NUMPY_ENTRY = r"\n*(?P=margin)[\w*]+(?:, *[\w*]+)*(?: *:.*)?\n(?! *---)"
_FLUSH_ENTRY = r"\w+(?: \(.*\))?:.*\n"
_SPHINX_FIELD = r":(?:param|parameter|arg|argument|key|keyword|type) [^:\n]+:.*\n"

_SECTIONS = {
    # The entries are not indented if the title is the docstring's first line.
    "GOOGLE": rf"(?i:{_TITLE}):\n(?P<body>{_INDENTED}+|{_FLUSH_ENTRY}(?:{_FLUSH_ENTRY}|[a-z_ ].*\n)*)",
    "NUMPYDOC": rf"(?i:{_TITLE})\n *-{{3,}}\n(?P<body>(?:{_NUMPY_ENTRY}{_INDENTED}*)+)",
    "REST": rf"(?P<body>{_SPHINX_FIELD}{_INDENTED}*)",
}
_TITLES = {"GOOGLE": "Args:\n", "NUMPYDOC": "Parameters\n----------\n", "REST": ""}


def parse_docstring(docstring: str, names: set[str]) -> tuple[str, dict[str, str]]:
    """The description of a handler, and that of each parameter by its name.

    An entry for none of these `names`, such as "Warning: ...", stays in the description.
    """
    text = "".join(line.rstrip() + "\n" for line in docstring.splitlines())
    parameters: dict[str, str] = {}
    for style, section in _SECTIONS.items():
        matches = list(re.finditer(rf"^(?P<margin> *){section}", text, re.MULTILINE))
        for match in reversed(matches):
            # An entry starts at each line that is not indented.
            pieces = re.split(r"(?m)^(?=\S)", textwrap.dedent(match["body"]))
            others = [piece for piece in pieces if names.isdisjoint(_names_in(piece, style))]
            entries = _entries(match["body"], style)
            if entries is None or others == pieces:
                continue
            parameters = {name: entries[name] for name in names & entries.keys()} | parameters
            before, after = text[: match.start()], text[match.end() :]
            kept = "".join(others).strip("\n")
            if kept:
                before += textwrap.indent(kept, match["margin"]) + "\n"
            if before.endswith("\n\n"):
                after = after.lstrip("\n")
            text = before + after
    return text.strip(), parameters


def _names_in(entry: str, style: str) -> list[str]:
    if style == "REST":  # ":param int x: ..."
        return entry.lstrip(":").partition(":")[0].split()[-1:]
    head = re.split(r"[:(\n]", entry, maxsplit=1)[0]
    return [name.strip(" *") for name in head.split(",")]


def _entries(body: str, style: str) -> dict[str, str] | None:
    """None if the section is malformed. It then stays in the description, so the model still reads it."""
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
