"""What goes wrong in a configuration."""


class ConfigError(Exception):
    """A configuration that cannot be used. Its text names the file, the key and the fix."""


class KeyRuleError(ValueError):
    """Raised by a table's `__post_init__` to blame one key, and so the file that stated it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key
