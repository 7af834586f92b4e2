"""The released commit's own code, taken from git history."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import ROOT, WAIT
from harness.programs import missing

# The latest release, and the first, which fixed the contract and the format of spending.
LATEST, FIRST = "c040e97", "98e6633"
# What the releases depend on and today's code does not. They import `limits` only for shared rate limits.
DROPPED_PACKAGES = {"limits"}


class Released:
    """Unpacks the released tree into an empty folder.

    Its code runs on today's interpreter and libraries. A process gets it through PYTHONPATH, which comes
    before the installed packages: `Bridge(..., env=released.bridge_env)` is the released bridge.
    """

    def __init__(self, folder, commit=LATEST):
        self.root = Path(folder)
        if not shutil.which("git"):
            missing("git is not installed")
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, timeout=WAIT)
        if archive.returncode != 0:
            missing(
                f"the released commit {commit} cannot be read; use a clone with full history. "
                f"git said: {archive.stderr.decode().strip()}"
            )
        subprocess.run(["tar", "-xf", "-"], cwd=folder, input=archive.stdout, check=True, timeout=WAIT)
        # An older environment may still have these. Hiding them makes it behave like a new one.
        for name in DROPPED_PACKAGES:
            (self.root / f"bridge/{name}.py").write_text(f"raise ImportError('{name} is not installed')")
        self.kit_path = self._path("python_plugin_kit", "proto/python")
        self.bridge_env = {"PYTHONPATH": self._path("bridge", "python_plugin_kit", "proto/python")}

    def _path(self, *folders):
        return os.pathsep.join(str(self.root / folder) for folder in folders)


_unpacked = {}


def release(tmp_path_factory, commit=LATEST):
    """Unpacks a release once for all tests, so that they share its bytecode."""
    if commit not in _unpacked:
        _unpacked[commit] = Released(tmp_path_factory.mktemp(commit), commit)
    return _unpacked[commit]
