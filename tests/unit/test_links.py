"""The links that the bridge remembers for each user."""

from plugbridge.catalog import links
from plugbridge.core.call import Caller
from plugbridge.core.outcome import Content, Outcome


def test_a_flood_of_links_pushes_out_only_its_own_users(monkeypatch):
    monkeypatch.setattr(links, "MAX_LINKS", 4)
    table = links.Links()
    ada, bob = (Caller(correlation_id="c", user=user) for user in ("ada", "bob"))

    def link(caller, numbers):
        table.remember(caller, "p", Outcome(content=[Content(None, uri=f"x://{n}") for n in numbers]))

    def known(caller):
        return [n for n in range(100) if table.plugin_of(caller, f"x://{n}")]

    link(bob, [0])
    link(ada, range(100))
    assert (known(ada), known(bob)) == ([97, 98, 99], [0])
    link(bob, [1])
    assert (known(ada), known(bob)) == ([98, 99], [0, 1])
