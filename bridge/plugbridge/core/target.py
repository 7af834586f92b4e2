"""Something that the catalog publishes, with the operator's rules for it."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from plugbridge.config import BreakerConfig
from plugbridge.config.plugins import Approve, Background
from plugbridge.config.units import Rate
from plugbridge.schemas import Repairs, Validator
from plugbridge_kit._common.uri_template import Variable

Kind = Literal["tool", "resource", "prompt", "completion"]


class Amount(NamedTuple):
    """What is charged to a budget."""

    tokens: int = 0
    micros: int = 0
    """Millionths of the operator's currency."""


NOTHING = Amount()


class Quota(Struct, frozen=True):
    """One rate limit."""

    rate: Rate
    per_user: bool
    tool: str
    """Empty if the limit is shared by all that the plugin offers."""


class Target(Struct, frozen=True, kw_only=True):
    """A tool, a prompt or a resource, with all that the layers need to know about it."""

    kind: Kind
    plugin: str
    name: str
    """The published name, URI or URI template."""
    own_name: str
    """What the plugin calls it."""
    timeout: float
    illegal_name: str = ""
    """If the bridge had to make its name legal, the name that it would otherwise have."""
    lenient: bool = False
    """See `PluginConfig.lenient`."""
    listing: dict[str, Any] = field(default_factory=dict)
    """Its entry in a list for clients."""
    streaming: bool = False
    background: Background = False
    preview: int = 0
    """The bytes past which its result is stored; 0 if it never is."""
    repeatable: bool = False
    """Whether running it twice does no harm."""
    input_validator: Validator | None = None
    repairs: Repairs = field(default_factory=Repairs)
    renamed: dict[str, str] = field(default_factory=dict)
    """The plugin's own name for each argument that is published under another."""
    mentions_headers: bool = False
    """Whether its input schema may ask for an argument to be repeated in an HTTP header."""
    output_validator: Validator | None = None
    wraps_result: bool = False
    """Whether its value is published as {"result": value}, because it is no object."""
    checked_variables: tuple[Variable, ...] = ()
    """Those of a template's variables that must be safe as paths."""
    completes: bool = False
    """Whether its plugin suggests values for arguments."""
    cache_ttl: float = 0
    listed: bool = True
    """Whether it is in a list. A resource that is not can still be read."""
    hidden: bool = False
    """Whether only guardrails may call it."""
    is_private: bool = False
    """Whether only one owner's instance offers it, so that its name may be anything and may be secret."""
    objection: str = ""
    """Why its package's manifest does not allow it, so that it is withheld."""
    only_connects: bool = False
    """Whether it is the bridge's `<id>__connect`, which starts its caller's instance and sends it nothing."""
    scopes: frozenset[str] = frozenset()
    credentials: tuple[str, ...] = ()
    """The names of the caller's credentials that a call needs."""
    approve: Approve = False
    quotas: tuple[Quota, ...] = ()
    price: int = 0
    """In micros, for each call."""
    reserve: Amount = NOTHING
    breaker: BreakerConfig = field(default_factory=BreakerConfig)
