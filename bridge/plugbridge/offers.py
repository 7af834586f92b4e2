"""What a plugin says that it offers, before the catalog has judged any of it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolOffer:
    name: str
    title: str
    description: str
    input_schema_json: str
    output_schema_json: str
    streaming: bool
    timeout: float | None
    hints: dict[str, bool]
    """The hints that are set, under their names in the contract."""
    rate_limit: tuple[str, str]
    """For each tenant, and for each user; empty for none."""
    meta_json: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceOffer:
    uri: str
    name: str
    title: str
    description: str
    mime_type: str
    meta_json: str
    cache_ttl: float


@dataclass(frozen=True, slots=True, kw_only=True)
class ArgumentOffer:
    name: str
    description: str
    required: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptOffer:
    name: str
    title: str
    description: str
    arguments: tuple[ArgumentOffer, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Offer:
    name: str
    version: str
    tools: tuple[ToolOffer, ...]
    resources: tuple[ResourceOffer, ...]
    prompts: tuple[PromptOffer, ...]
    instructions: str
    completions: bool
    max_request_bytes: int
    max_concurrency: int | None
