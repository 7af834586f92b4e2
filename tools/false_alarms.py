"""Runs the built-in guardrails on ordinary text and code, in which whatever they find is a false alarm.

The paragraphs come from this Python: its language reference, the READMEs of the installed packages, and the
standard library's source. Usage: .venv/bin/python tools/false_alarms.py
"""

import functools
import importlib.metadata
import itertools
import math
import re
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

from plugbridge.guardrails.detectors import detector

MIN_LENGTH = 80


def paragraphs(texts):
    found = (part.strip() for text in texts for part in re.split(r"\n\s*\n", text))
    return list(dict.fromkeys(part for part in found if len(part) >= MIN_LENGTH))


def corpora():
    packages = sorted(importlib.metadata.distributions(), key=lambda each: each.name)
    readmes = (
        each.read_text("METADATA").partition("\n\n")[2] for each in packages if each.name != "plugbridge"
    )
    source = (file.read_text() for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    return {
        "reference": paragraphs(topics.values()),
        "READMEs": paragraphs(readmes),
        "code": paragraphs(source),
    }


def measure(limit=None):
    mixed = itertools.chain.from_iterable(itertools.zip_longest(*corpora().values()))
    texts = list(itertools.islice(filter(None, mixed), limit))
    checks = {kind: functools.partial(detector(kind), deadline=math.inf) for kind in ("injection", "secrets")}
    return len(texts), {kind: [text for text in texts if find(text)] for kind, find in checks.items()}


if __name__ == "__main__":
    print({name: len(found) for name, found in corpora().items()})
    count, alarms = measure()
    for kind, texts in alarms.items():
        print(
            f"{kind}: {len(texts)} of {count:,} paragraphs",
            *(f"  {text[:200]!r}" for text in texts),
            sep="\n",
        )
