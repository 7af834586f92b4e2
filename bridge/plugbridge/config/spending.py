"""The tables about models and what may be spent on them."""

import importlib.util
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Struct

from .access import Name, TlsConfig
from .address import Address, http_host, is_local
from .fields import Count, KeyRuleError, Parse, between, matching, must, not_empty

MICROS = 1_000_000
# Far above any real budget, and low enough that sums stay exact in Redis's Lua, whose numbers are doubles.
MAX_AMOUNT = 10**15


def _micros(value: object) -> int:
    try:
        amount = Decimal(str(value)) * MICROS
        if amount == int(amount) and 0 <= amount <= MAX_AMOUNT:
            return int(amount)
    except (ArithmeticError, ValueError):
        pass
    raise ValueError("write an amount from 0 to a billion, with at most six decimals, such as 0.002")


# Written in the operator's currency, and kept in millionths of it.
Money = Annotated[int, Parse(_micros)]
Tokens = Annotated[int, between(0, MAX_AMOUNT)]
_URL_FIX = 'write the API\'s URL, such as "http://127.0.0.1:8080/v1"'
ApiUrl = Annotated[str, must(http_host, _URL_FIX, secret=True)]
ApiKey = Annotated[
    str, matching("[!-~]*", "holds a space, a line break or another character that no key has", secret=True)
]
Period = Literal["hour", "day", "week", "month"]


class Allowance(Struct, frozen=True, kw_only=True):
    """`[budget] per_tenant` or `per_user`. With neither limit, spending is only recorded."""

    tokens: Tokens | None = None
    cost: Money | None = None
    period: Period = "day"


class BudgetConfig(Struct, frozen=True, kw_only=True):
    per_tenant: Allowance | None = None
    per_user: Allowance | None = None

    @property
    def limits_cost(self) -> bool:
        return any(each and each.cost is not None for each in (self.per_tenant, self.per_user))


class Reserve(Struct, frozen=True, kw_only=True):
    """The most that one call of a tool reports as its own Usage."""

    tokens: Tokens = 0
    cost: Money = 0


class LlmGrant(Struct, frozen=True, kw_only=True):
    """`[plugins.<id>.llm]`."""

    models: Annotated[tuple[Name, ...], not_empty("name a model, or remove the llm table")]


class ModelConfig(Struct, frozen=True, kw_only=True):
    """`[llm.models.<name>]`. Prices are for a million tokens."""

    name: Name | None = None
    input_price: Money | None = None
    output_price: Money | None = None


class LlmConfig(Struct, frozen=True, kw_only=True):
    """`[llm]`."""

    base_url: ApiUrl
    api_key: ApiKey = ""
    default_model: Name | None = None
    models: dict[str, ModelConfig] = {}
    # A page or two. All of it is held from the budget while the model writes.
    max_output_tokens: Count = 1024
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    listen: Address | None = None
    advertise: Address | None = None
    tls: TlsConfig | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        if self.tls and (not self.tls.cert or self.tls.server_name):
            raise KeyRuleError("tls", "give cert and key, and ca only to require certificates of plugins")
        if self.listen and not (is_local(self.listen) or self.tls or self.insecure):
            raise KeyRuleError("listen", "is not on loopback; add a tls table, or set insecure = true")
        if self.listen and self.listen.startswith(("0.0.0.0:", "[::]:")) and not self.advertise:
            raise KeyRuleError("listen", "is no address to connect to; add advertise, with this bridge's own")
        if importlib.util.find_spec("openai") is None:
            raise ValueError(
                "needs the openai package; install plugbridge with its extra: pip install '.[llm]'"
            )
