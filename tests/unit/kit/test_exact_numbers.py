"""Parameters get the digits that were sent, as far as their types can hold them."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
import pytest
from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from plugbridge_kit import Plugin, ToolError
from plugbridge_kit.testing import Harness
from plugbridge_proto.v1 import plugin_pb2 as pb

pytestmark = pytest.mark.anyio

LONG = "12345678901234567.89"


@dataclass
class Line:
    price: Decimal
    weight: float


class Exact(BaseModel):
    model_config = ConfigDict(strict=True)
    kind: Literal["exact"]
    day: date
    amount: Decimal = Field(alias="sum")


class Rough(BaseModel):
    kind: Literal["rough"]
    amount: float


class Left(BaseModel):
    amount: Decimal
    below: "Left | Right | None" = None


class Right(BaseModel):
    other: "Left | Right"


async def given(hint, text):
    """What a parameter gets for this JSON."""
    got = []

    def tool(value):
        got.append(value)

    tool.__annotations__["value"] = hint
    plugin = Plugin("test")
    plugin.add_tool("it", tool)
    request = pb.InvokeRequest(tool=pb.ToolCall(name="it", arguments_json=f'{{"value":{text}}}'))
    async with Harness(plugin) as harness:
        await harness._start(request, None, 10, (), None).result()
    return got[0]


@pytest.mark.parametrize(
    ("hint", "text", "expected"),
    [
        (Decimal, LONG, Decimal(LONG)),
        (Decimal, "12345678901234567.00", Decimal("12345678901234567.00")),
        (Decimal, '"19.90"', Decimal("19.90")),
        (
            list[Decimal],
            "[19.90,19.9,5.0,5.00,5,100.0]",
            list(map(Decimal, ["19.90", "19.9", "5.0", "5.00", "5", "100.0"])),
        ),
        (Decimal, "5.0", Decimal("5.0")),
        (Decimal | None, "19.90", Decimal("19.90")),
        (str | int | Decimal, LONG, Decimal(LONG)),
        (Annotated[Decimal, Field(le=Decimal(LONG), decimal_places=2)], LONG, Decimal(LONG)),
        (Annotated[Decimal, WithJsonSchema({"type": "number"})], LONG, Decimal(LONG)),
        (dict[str, Line], '{"a":{"price":19.90,"weight":1.50}}', {"a": Line(Decimal("19.90"), 1.5)}),
        (
            Rough | Exact,
            f'{{"kind":"exact","day":"2026-01-02","sum":{LONG}}}',
            Exact(kind="exact", day=date(2026, 1, 2), sum=Decimal(LONG)),
        ),
        (Rough | Exact, '{"kind":"rough","amount":19.90}', Rough(kind="rough", amount=19.9)),
        (Left, '{"amount":1.10,"below":{"amount":2.20}}', Left(amount="1.10", below=Left(amount="2.20"))),
        (float, LONG, float(LONG)),
        (float, "12345678901234567.0", 12345678901234567.0),
        (Any, "19.90", 19.9),
        (int, "12345678901234567.0", 12345678901234567),
        (tuple[int, Decimal], "[5.00,5.00]", (5, Decimal("5.00"))),
    ],
)
async def test_a_parameter_gets_its_own_type(hint, text, expected):
    assert repr(await given(hint, text)) == repr(expected)


@pytest.mark.parametrize(
    ("hint", "text"),
    [
        (Annotated[Decimal, Field(le=1)], "1.00000000000000000001"),
        (tuple[Annotated[int, Field(strict=True)], Decimal], '["5",19.90]'),
        (Decimal, "1e999"),
        (Decimal, "1e-999999999"),
        pytest.param(Decimal, "0." + "3" * 1_000_000, id="million"),
    ],
)
async def test_what_does_not_fit_is_refused(hint, text):
    with pytest.raises(ToolError) as raised:
        await given(hint, text)
    assert raised.value.code == "invalid_argument"


async def test_raw_json_is_sent_as_it_is():
    plugin = Plugin("p")
    plugin.add_tool("raw", lambda: msgspec.Raw(f'{{"sum":{LONG}}}'.encode()))
    async with Harness(plugin) as harness:
        assert (await harness.call("raw")).value == {"sum": float(LONG)}
