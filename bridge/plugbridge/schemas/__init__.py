"""JSON Schema: validating arguments and results, and the forms in which schemas are published."""

from .document import SchemaError, admits_objects, as_object
from .published import as_listed, portable, publish_output
from .repairs import Repairs, argument_names
from .rules import broken_rules, mentions_headers
from .validator import Validator, check_briefly, check_fully

__all__ = [
    "Repairs",
    "SchemaError",
    "Validator",
    "admits_objects",
    "argument_names",
    "as_listed",
    "as_object",
    "broken_rules",
    "check_briefly",
    "check_fully",
    "mentions_headers",
    "portable",
    "publish_output",
]
