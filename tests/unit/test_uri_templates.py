"""Matching RFC 6570 templates, with the bridge's engine and with the test harness's."""

import json

import pytest

from plugbridge.core.uris import compile_template
from plugbridge_kit._common.uri_template import Template

engines = pytest.mark.parametrize("compile", [compile_template, Template])


@engines
@pytest.mark.parametrize(
    ("template", "uri", "variables"),
    [
        ("notes/{id}", "notes/a%2Fb?c", {"id": "a/b?c"}),
        ("notes/{id}", "notes/a/b", None),
        ("{a}-{b}", "1-2-3", {"a": "1", "b": "2-3"}),
        ("{x,y}", "1,2", {"x": "1", "y": "2"}),
        ("files/{+path}", "files/a/b?c", {"path": "a/b?c"}),
        ("{+path}/raw", "a/raw/b/raw", {"path": "a/raw/b"}),
        ("{+path}{.ext}", "a.b/c.tar.gz", {"path": "a.b/c.tar", "ext": "gz"}),
        ("{+path}{?q}{#part}", "a/b?q=1#top", {"path": "a/b", "q": "1", "part": "top"}),
        ("a{/x,y}", "a/1", {"x": "1"}),
        ("a{/x*}", "a/1/%C3%A9", {"x": ["1", "é"]}),
        ("a{/x*}", "a", {}),
        ("a{.x*}", "a.1.2", {"x": ["1", "2"]}),
        ("{x*}", "k=1,l=2", {"x": {"k": "1", "l": "2"}}),
        ("a{;x,y}", "a;x=1;y", {"x": "1", "y": ""}),
        ("a{;x*}", "a;x=1;x=2", {"x": ["1", "2"]}),
        ("a{?q,n}", "a", {}),
        ("a{?q,n}", "a?n=&q=1+1%262", {"q": "1+1&2", "n": ""}),
        ("a{?q,n}", "a?m=1", None),
        ("a{?q,n}", "a?q=1&q=2", None),
        ("a{?q}{&tag*}", "a?tag=1&q=x&tag=2", {"q": "x", "tag": ["1", "2"]}),
        ("a{?rest*}", "a?k=1&l=2", {"rest": {"k": "1", "l": "2"}}),
        ("a{?rest*}", "a?k=1&k=2", None),
        ("a?lang={lang}{&q}", "a?lang=en&q=1", {"lang": "en", "q": "1"}),
        ("{word:1}/{word}", "c/cat", {"word": "cat"}),
        ("{word:1}/{word}", "d/cat", None),
        ("{word:2}", "cat", None),
    ],
)
def test_matching(compile, template, uri, variables):
    found = compile(template).match(uri)
    if found and "*" in template:
        found = {name: json.loads(text) if text[0] in "[{" else text for name, text in found.items()}
    assert found == variables


@engines
@pytest.mark.parametrize(
    "template", ["{a", "a}", "{}", "{a b}", "{=a}", "{a}{b}", "{a}/{a}", "{?a}/b", "{?a}{/b}"]
)
def test_a_template_that_is_malformed_or_ambiguous_is_refused(compile, template):
    with pytest.raises(ValueError, match=r"template|variable"):
        compile(template)


def test_no_uri_makes_the_bridge_backtrack():
    """Python's own engine would not finish this."""
    assert compile_template("{+a}-{+b}-{+c}-{+d}-{+e}!").match("-" * 60_000) is None
