"""Which values of Host and Origin an entry in the configuration allows."""

import pytest

from plugbridge.web.gate import _is_address, _pattern


@pytest.mark.parametrize(
    ("entry", "value", "is_allowed"),
    [
        ("tools.example", "TOOLS.example", True),
        ("tools.example", "toolsxexample", False),
        ("tools.example", "tools.example.other", False),
        ("tools.example", "tools.example,tools.example", False),
        ("tools.example:*", "tools.example:8443", True),
        ("tools.example:*", "tools.example:1.other", False),
        ("[::1]:*", "[::1]:80", True),
        ("moz-extension://*", "moz-extension://abc", True),
        ("moz-extension://*", "moz-extension://abc,https://other", False),
        ("https://*", "https://other", False),
        ("HTTP://*", "http://other", False),
        ("*", "other", False),
    ],
)
def test_an_entry_allows_only_what_it_names(entry, value, is_allowed):
    assert bool(_pattern([entry]).fullmatch(value)) == is_allowed


@pytest.mark.parametrize(
    ("host", "own_address", "is_allowed"),
    [
        ("192.0.2.1:8000", "192.0.2.1", True),
        ("192.0.2.1", "::ffff:192.0.2.1", True),
        ("[2001:DB8::1]:8000", "2001:db8::1", True),
        ("192.0.2.1.other", "192.0.2.1", False),
        ("", "192.0.2.1", False),
    ],
)
def test_the_address_that_a_request_came_to_is_a_host(host, own_address, is_allowed):
    assert _is_address(host, own_address) == is_allowed
