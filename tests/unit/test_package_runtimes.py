"""The ranges of versions that a package may ask for, and what it is told of a missing runtime."""

import json

import pytest

from harness.packages import manifest
from plugbridge.packages.format import BadPackage, decode
from plugbridge.packages.runtimes import check_programs, check_runtime
from plugbridge.packages.versions import range_of


def needing(runtime, versions):
    build = {"command": [runtime], "runtimes": {runtime: versions}}
    return decode(json.dumps(manifest(builds={"any": build})).encode())


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        (">= 16.0.0", "20.1.0", "14.9.0"),
        ("^18", "18.2.0", "19.0.0"),
        (">=2 <3", "2.5", "3"),
        ("18 || >=22", "22.1.0", "20.0.0"),
        (">=3.8,<4.0", "3.12.1", "3.7.9"),
        ("~=3.10", "3.13.0", "3.9.1"),
    ],
)
def test_a_range_is_npms_or_pythons(text, inside, outside):
    assert range_of("node", text)(inside)
    assert not range_of("node", text)(outside)


def test_other_text_is_not_a_range():
    with pytest.raises(BadPackage, match="not a range"):
        range_of("node", "newest")


def test_a_start_looks_only_for_the_program_and_add_asks_its_version(tmp_path):
    package = needing("java", ">=17")
    with pytest.raises(BadPackage, match="no `java` on the PATH in its entry's env; install Java >=17"):
        check_programs(package, str(tmp_path))
    (tmp_path / "java").write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_392\"' >&2")
    (tmp_path / "java").chmod(0o755)
    check_programs(package, str(tmp_path))
    with pytest.raises(BadPackage, match=r"is version 8\.0"):
        check_runtime(package, str(tmp_path))


def test_a_python_that_the_machine_lacks_is_named(tmp_path):
    check_runtime(needing("python", ">=3.8"), str(tmp_path))
    with pytest.raises(BadPackage, match=r"needs Python >=9.*uv python install"):
        check_runtime(needing("python", ">=9"), str(tmp_path))
