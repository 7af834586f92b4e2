"""What goes wrong with a schema."""

# One line of a log or of a model's context; paths and reasons can quote megabytes.
MAX_TEXT_LENGTH = 200


class SchemaError(Exception):
    """A schema that cannot be used. Its text is one short reason."""


def shorten(text: str, length: int = MAX_TEXT_LENGTH) -> str:
    """Return one line of at most `length` characters."""
    line = " ".join(text[: length + 1].splitlines())
    return line if len(text) <= length else line[: length - 3] + "..."
