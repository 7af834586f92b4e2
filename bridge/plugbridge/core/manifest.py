"""A plugin's manifest: what it says that it offers, before the catalog has judged any of it."""

from msgspec import Struct, field
from msgspec.structs import replace

from plugbridge.core.presentation import Presentation


class ToolManifest(Struct, frozen=True, kw_only=True):
    name: str
    title: str = ""
    description: str
    input_schema_json: str
    output_schema_json: str = ""
    streaming: bool = False
    timeout: float | None = None
    hints: dict[str, bool]
    """The hints that are set, under their names in the contract."""
    rate_limit: tuple[str, str] = ("", "")
    """For each tenant, and for each user; empty for none."""
    meta_json: str = ""
    background: bool = False
    credentials: tuple[str, ...] = ()
    presentation: Presentation = field(default_factory=dict)
    objection: str = ""
    """Why its package's manifest does not allow it. The bridge sets this, here and in the other kinds."""


class ResourceManifest(Struct, frozen=True, kw_only=True):
    uri: str
    name: str
    title: str
    description: str
    mime_type: str
    meta_json: str
    cache_ttl: float
    listed: bool = True
    unchecked_variables: tuple[str, ...] = ()
    credentials: tuple[str, ...] = ()
    presentation: Presentation = field(default_factory=dict)
    objection: str = ""


class PromptArgument(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    required: bool
    title: str = ""


class PromptManifest(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    description: str
    arguments: tuple[PromptArgument, ...]
    credentials: tuple[str, ...] = ()
    meta_json: str = ""
    presentation: Presentation = field(default_factory=dict)
    objection: str = ""


class SettingsProblem(Struct, frozen=True):
    path: tuple[str, ...]
    message: str


class Unserved(Struct, frozen=True):
    """Something that the plugin itself has left out."""

    kind: str
    name: str
    reason: str


class Manifest(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    tools: tuple[ToolManifest, ...]
    resources: tuple[ResourceManifest, ...]
    prompts: tuple[PromptManifest, ...]
    instructions: str
    completions: bool
    max_request_bytes: int
    max_concurrency: int | None
    listed_for: frozenset[str] | None = None
    """What the plugin was told that its client can be asked. None if what it offers cannot depend on that."""
    takes_roots: bool = False
    """Whether it may ask for a client's roots outside any call."""
    is_minimal: bool = False
    """Whether it ignores a request that it does not know, or dies of it. Later starts then spare it those."""
    settings_schema_json: str = ""
    settings_problems: tuple[SettingsProblem, ...] = ()
    unserved: tuple[Unserved, ...] = ()
    objection_to_instructions: str = ""
    wants_credential: bool = False
    """Set only in WANTS_CREDENTIAL."""

    @property
    def is_empty(self) -> bool:
        return not (self.tools or self.resources or self.prompts)

    @property
    def credential_names(self) -> tuple[str, ...]:
        items = self.tools + self.resources + self.prompts
        return tuple(dict.fromkeys(name for item in items for name in item.credentials))

    def offers_the_same(self, other: "Manifest") -> bool:
        return self == replace(other, listed_for=self.listed_for)


# It stands for the shared manifest of a server that lists nothing without a user's credential.
WANTS_CREDENTIAL = Manifest(
    name="",
    version="",
    tools=(),
    resources=(),
    prompts=(),
    instructions="",
    completions=False,
    max_request_bytes=0,
    max_concurrency=None,
    wants_credential=True,
)
