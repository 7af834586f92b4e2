"""The search for all names at once agrees with the edit distance, worked out plainly for each."""

from functools import cache

from hypothesis import given
from hypothesis import strategies as st

from plugbridge.catalog.near_matches import LETTERS_FOR_ONE_MISTAKE, LETTERS_FOR_TWO_MISTAKES, nearly_matches


@cache
def distance(pattern, name):
    if not pattern or not name:
        return len(pattern.replace("*", "")) + len(name)
    if pattern[0] == "*":
        return min(distance(pattern[1:], name), distance(pattern, name[1:]))
    ways = [
        distance(pattern[1:], name[1:]) + (pattern[0] != name[0]),
        distance(pattern[1:], name) + 1,
        distance(pattern, name[1:]) + 1,
    ]
    if len(pattern) > 1 and pattern[:2] == name[:2][::-1]:
        ways.append(distance(pattern[2:], name[2:]) + 1)
    return min(ways)


@given(st.text("ab_*", max_size=14), st.lists(st.text("ab_", max_size=12), max_size=8))
def test_it_finds_the_names_within_the_allowed_mistakes(pattern, names):
    letters = sum(map(str.isalnum, pattern))
    allowed = (letters >= LETTERS_FOR_ONE_MISTAKE) + (letters >= LETTERS_FOR_TWO_MISTAKES)
    assert nearly_matches(pattern, names) == [distance(pattern, name) <= allowed for name in names]
