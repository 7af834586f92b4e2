"""Names each operation's tool. A name depends only on its operation, unless another one wants it too."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from plugbridge.adapters.openapi.listing import Listed
from plugbridge.adapters.selection import snake_case

# Enough hex digits to tell one document's operations apart.
DIGEST_LENGTH = 8


def named(operations: Sequence[Listed], length: int) -> dict[str, Listed]:
    """Pass all of the document's, so that `include` changes no name."""
    ids = Counter(_from_id(each) for each in operations)
    plain: dict[str, list[Listed]] = {}
    for each in operations:
        name = _from_id(each)
        if not name or ids[name] > 1:
            name = _words(f"{name} {_from_route(each)}")
        plain.setdefault(name, []).append(each)
    names = {}
    for name, wanting in plain.items():
        for each in wanting:
            has_it_as_id = _from_id(each) == name
            # What `_words` drops of another script may be all that tells two paths apart.
            is_its_own = has_it_as_id or (len(wanting) == 1 and each.path.isascii())
            if is_its_own and 0 < len(name) <= length:
                names[name] = each
            else:
                names[_with_digest(name, each.id if has_it_as_id else each.route, length)] = each
    return names


def _from_id(operation: Listed) -> str:
    return _words(operation.id) if operation.id.isascii() else ""


def _from_route(operation: Listed) -> str:
    return _words(f"{operation.method} {operation.path.replace('{', ' by ')}")


def _words(text: str) -> str:
    return "_".join(re.findall("[a-z0-9]+", snake_case(text)))


def _with_digest(name: str, identity: str, length: int) -> str:
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:DIGEST_LENGTH]
    return f"{name[: max(0, length - DIGEST_LENGTH - 1)]}_{digest}".replace("__", "_").lstrip("_")
