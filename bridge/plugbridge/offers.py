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


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceOffer:
    uri: str
    name: str
    title: str
    description: str
    mime_type: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Offer:
    name: str
    version: str
    tools: tuple[ToolOffer, ...]
    resources: tuple[ResourceOffer, ...]
    max_request_bytes: int
    max_concurrency: int | None
