"""The periods that budgets count in."""

import datetime

import pytest

from plugbridge.quotas.budget import period_at


@pytest.mark.parametrize(
    ("period", "name", "end"),
    [
        ("hour", "2028-12-31T23", "2029-01-01"),
        ("day", "2028-12-31", "2029-01-01"),
        ("week", "2028-W52", "2029-01-01"),
        ("month", "2028-12", "2029-01-01"),
    ],
)
def test_a_period_has_a_name_and_an_end(period, name, end):
    now = datetime.datetime.fromisoformat("2028-12-31T23:59:59Z")
    assert period_at(period, now) == (name, datetime.datetime.fromisoformat(f"{end}T00:00Z"))
