"""The five kits' fixtures, in tests/kits."""

import functools
import subprocess

from harness import ROOT
from harness.programs import environment, needs

FIXTURES = ROOT / "tests/kits"
TOOLCHAINS = {"python": [], "typescript": ["npm"], "go": ["go"], "rust": ["cargo"], "java": ["java", "mvn"]}
# A cold build downloads and compiles everything.
BUILD_TIMEOUT = 1500
# So that Rust's dependencies are compiled once, for the kit, its fixture and any new project.
SHARED_BUILD = {"CARGO_BUILD_BUILD_DIR": str(ROOT / "rust_plugin_kit/target/build")}


def run_script(language, name):
    for program in TOOLCHAINS[language]:
        needs(program)
    done = subprocess.run(
        [FIXTURES / language / name], env=environment(), capture_output=True, text=True, timeout=BUILD_TIMEOUT
    )
    assert done.returncode == 0, done.stdout + done.stderr


@functools.cache
def built(language):
    """The command that runs the language's fixture."""
    if language != "python":
        run_script(language, "build")
    return str(FIXTURES / language / "run")
