"""Which of a template's variables are unsafe as paths."""

import pytest

from plugbridge.core.uris import compile_template
from plugbridge.plugins.connections.mcp.listing import variables_of
from plugbridge_kit._common.path_check import find_unsafe


def unsafe(text, uri):
    template = compile_template(text)
    return find_unsafe(template.variables, template.match(uri))


@pytest.mark.parametrize(
    ("template", "start"),
    [
        ("f/{x}", "f/"),
        ("f/{+x}", "f/"),
        ("f{#x}", "f#"),
        ("f{.x}", "f."),
        ("f{/x}", "f/"),
        ("f{;x}", "f;x="),
        ("f{?x}", "f?x="),
        ("f?a=1{&x}", "f?a=1&x="),
        ("f/{a,x}", "f/a,"),
        ("f/{x*}", "f/a,"),
        ("f{/x*}", "f/a/"),
        ("f{;x*}", "f;x=a;x="),
        ("f{?x*}", "f?x=a&x="),
        ("f{?x*}", "f?key="),
    ],
)
def test_every_operator_is_checked(template, start):
    for value in ("%2E%2E", "a%2F%2e%2e%2Fb", "%2E%2E%5Ca", "%2Fetc", "%5C%5Chost", "C%3Aa", "a%00"):
        assert unsafe(template, start + value)[0] == "x"
    for value in ("a", "a%2Fb", "1%2E%2E2", "%2E%2Ea", "%2E%2E%2E", "%252E%252E", "ab%3Ac", "%2E%2E%0A"):
        assert unsafe(template, start + value) is None


@pytest.mark.parametrize(
    ("template", "uri"),
    [
        ("f/{+x}", "f//etc"),
        ("f{/x*}", "f//etc/hostname"),
        ("f{/x*}", "f/a/../b"),
        ("f{?x*}", "f?..%2Fa=1"),
        ("f/{x:2}/{x}", "f/../..a"),
    ],
)
def test_joined_items_keys_and_prefixes_are_checked(template, uri):
    assert unsafe(template, uri)[0] == "x"


def test_an_empty_value_in_a_query_is_no_leading_slash():
    assert unsafe("f{?x*}", "f?x=&x=a") is None


def test_every_variable_of_an_mcp_servers_template_is_exempt():
    template = "t://a,b/{w:1}/{w}{/parts*}{.a.b}{?q,limit}"
    variables = compile_template(template).variables
    assert list(variables_of(template)) == [each.name for each in variables]
