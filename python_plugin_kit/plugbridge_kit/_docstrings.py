"""Descriptions of a handler and of its parameters, from a Google, NumPy or Sphinx docstring."""


def parse(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the description, and that of each documented parameter."""
    if "\n" not in docstring:
        return docstring, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(docstring)
    except docstring_parser.ParseError:
        return docstring, {}
    if not parsed.params:
        return docstring, {}
    paragraphs = [(parsed.description or "").strip()]
    # Sections such as Returns and Examples help the model too.
    for section in parsed.meta:
        if section.description and not isinstance(section, docstring_parser.DocstringParam):
            paragraphs.append(f"{section.args[0].capitalize()}: {section.description}")
    parameters = {entry.arg_name: entry.description for entry in parsed.params if entry.description}
    return "\n\n".join(filter(None, paragraphs)), parameters
