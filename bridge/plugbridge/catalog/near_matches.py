"""Finds the names that a pattern with `*` would match, but for a few typing mistakes.

It is the usual edit distance, worked out for all names at once. They are joined into one text, and a set of
positions in that text is an integer with a bit for each. So a character of the pattern costs a few operations
on integers. A loop over 10,000 names would hold up the event loop for seconds.
"""

from collections.abc import Sequence
from itertools import accumulate

# With fewer letters and digits than this, one mistake would make a pattern match almost anything.
LETTERS_FOR_ONE_MISTAKE = 3
# From this many, unrelated words are seldom two mistakes apart.
LETTERS_FOR_TWO_MISTAKES = 8


def nearly_matches(pattern: str, names: Sequence[str]) -> list[bool]:
    """One answer for each name. All are ASCII, and no name has a line break.

    A mistake is a character that is extra, missing, wrong, or swapped with the next.
    Case, and "-" for "_", do not count.
    """
    letters = sum(map(str.isalnum, pattern))
    allowed = (letters >= LETTERS_FOR_ONE_MISTAKE) + (letters >= LETTERS_FOR_TWO_MISTAKES)
    pattern = _folded(pattern)
    text = _folded("".join(name + "\n" for name in names)).encode()
    positions = {character: _positions(text, character) for character in {*pattern, "\n"}}
    ends = positions["\n"]
    inside = ends ^ ((1 << len(text)) - 1)

    # reached[n] holds where the pattern so far can end, with at most n mistakes.
    reached = [(ends << 1) | 1]
    for _ in range(allowed):
        reached.append(reached[-1] | _step(reached[-1], inside))
    earlier, previous = reached, 0
    for character in pattern:
        if character == "*":
            # The addition's carry runs from each position to the end of its name.
            reached = [each | (((each & inside) + inside) ^ inside) for each in reached]
            previous = 0
            continue
        current = positions[character]
        after = [_step(each, current) for each in reached]
        for fewer in range(allowed):
            extra = reached[fewer]
            missing = _step(after[fewer], inside)
            wrong = _step(reached[fewer], inside)
            swapped = _step(_step(earlier[fewer], current), previous)
            after[fewer + 1] |= extra | missing | wrong | swapped
        earlier, reached, previous = reached, after, current

    bits = f"{reached[-1] & ends:0{len(text)}b}"[::-1]
    return [bits[length - 1] == "1" for length in accumulate(len(name) + 1 for name in names)]


def _folded(text: str) -> str:
    return text.lower().replace("-", "_")


def _positions(text: bytes, character: str) -> int:
    digits = bytearray(b"0" * 256)
    digits[ord(character)] = ord("1")
    return int(text.translate(digits)[::-1] or b"0", 2)


def _step(reached: int, passable: int) -> int:
    """Moves on by one character, from the positions that hold a passable one."""
    return (reached & passable) << 1
