"""Holds the operator's settings to the schema that a starting plugin describes."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from plugbridge.config import PluginConfig
from plugbridge.config.plugin_settings import KeyPath, SettingsTable
from plugbridge.core.manifest import Manifest, SettingsProblem
from plugbridge.core.secrets import hiding
from plugbridge.plugins.runners import Refusal, Runner, StartFailed
from plugbridge.plugins.settings.conversion import converted
from plugbridge.plugins.settings.mistakes import all_mistakes, explained
from plugbridge.plugins.settings.secrets import as_passwords, secret_values
from plugbridge.schemas import SchemaError
from plugbridge.schemas.settings import SettingsSchema, settings_schema

# The state, and then the problem. Any caller may see them, so they name no file, key or value.
NEEDS_SETTINGS = "needs_settings"
PROBLEM = "needs settings"
_SUGGESTION = "Only the bridge's operator can mend this. Its log says how."


class NeedsSettings(StartFailed):
    """Starting it again would only fail again."""

    def __init__(self, mistakes: str) -> None:
        super().__init__(PROBLEM, f": {mistakes}", Refusal("unavailable", False, None, None, _SUGGESTION))


class BrokenSchema(StartFailed):
    def __init__(self, error: SchemaError) -> None:
        super().__init__("describes its settings with a schema that cannot be used", f": {error}")


class Review:
    """The starts of one version of a plugin share it, so that only the first may have to be repeated."""

    def __init__(self, config: PluginConfig) -> None:
        self._written = config.given_settings
        self.settings: SettingsTable | None = self._written
        """What to start it with."""
        self.schema: SettingsSchema | None = None
        """The latest that it described, also if it then could not serve."""
        self.mistakes: dict[KeyPath, str] = {}
        """Those that its latest start found."""

    def learn(self, schema_json: str) -> None:
        """Gives the strings in `settings` the types that the plugin wants. Raises StartFailed."""
        try:
            self.schema = settings_schema(schema_json) if schema_json else None
        except SchemaError as error:
            raise BrokenSchema(error) from None
        if self._written and self.schema:
            self.settings = converted(self._written, self.schema)

    def check_first(self, schema_json: str) -> None:
        """With a schema that is known beforehand, wrong settings start nothing. Raises StartFailed."""
        self.learn(schema_json)
        self._check(())

    def hiding_secrets(self) -> AbstractContextManager[None]:
        """Those that are known by now. A package's schema is known before it starts."""
        secrets = secret_values(self.settings, self.schema) if self.settings and self.schema else []
        return hiding(as_passwords(secrets))

    @contextmanager
    def accepting(self, manifest: Manifest, runner: Runner | None) -> Iterator[None]:
        """Hides the secrets for as long as the replica runs. Raises NeedsSettings."""
        self._check(manifest.settings_problems)
        with self.hiding_secrets():
            if runner:
                runner.process.output.mask = None  # The other values are now known to be no secrets.
            yield

    def _check(self, reported: Sequence[SettingsProblem]) -> None:
        self.mistakes = {}
        if explanation := explained(self.settings, self.schema, reported):
            if self.settings:
                self.mistakes = all_mistakes(self.settings, self.schema, reported)
            raise NeedsSettings(explanation)
