"""The two distributions, plugbridge and plugbridge-kit, and the check for having installed both."""

import sys
import tomllib

import click
import pytest
from packaging.requirements import Requirement

from harness import ROOT
from plugbridge.cli.installation import check_installation
from plugbridge_kit._common.requirements import EXTRAS, REQUIRED

BRIDGE = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
KIT = tomllib.loads((ROOT / "python_plugin_kit/pyproject.toml").read_text())["project"]
REPAIR = "pip uninstall plugbridge plugbridge-kit"


def test_the_kit_declares_the_requirements_that_the_bridge_resolves():
    assert tuple(KIT["dependencies"]) == REQUIRED
    assert {extra: tuple(needs) for extra, needs in KIT["optional-dependencies"].items()} == EXTRAS


def test_the_two_distributions_are_one_release():
    assert (KIT["version"], KIT["requires-python"]) == (BRIDGE["version"], BRIDGE["requires-python"])


@pytest.mark.parametrize("text", sum(EXTRAS.values(), REQUIRED))
def test_installing_the_bridge_meets_each_requirement_of_the_kit(text):
    wanted = Requirement(text)
    [declared] = [each for each in map(Requirement, BRIDGE["dependencies"]) if each.name == wanted.name]
    [lowest] = [bound.version for bound in declared.specifier if bound.operator == ">="]
    assert wanted.specifier.contains(lowest, prereleases=True)
    assert wanted.extras <= declared.extras


def test_a_sound_installation_passes_in_silence(capsys):
    check_installation()
    assert capsys.readouterr() == ("", "")


def test_installing_both_gives_a_warning_with_the_repair(tmp_path, monkeypatch, capsys):
    (tmp_path / "plugbridge-0.1.0.dist-info").mkdir()
    (tmp_path / "plugbridge_kit-0.1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    check_installation()
    printed = capsys.readouterr()
    assert REPAIR in printed.err
    assert not printed.out


@pytest.mark.parametrize("left_behind", ["nothing", "plugbridge_kit/__pycache__"])
def test_a_deleted_kit_gives_an_error_with_the_repair(tmp_path, monkeypatch, left_behind):
    (tmp_path / left_behind).mkdir(parents=True)
    with monkeypatch.context() as patch, pytest.raises(click.ClickException, match=REPAIR):
        patch.delitem(sys.modules, "plugbridge_kit")
        patch.setattr(sys, "path", [str(tmp_path)])
        check_installation()
