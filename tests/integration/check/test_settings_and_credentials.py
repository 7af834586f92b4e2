"""The cases that run only for a plugin that takes settings or declares credentials."""

import json
from pathlib import Path

import pytest

from harness import ROOT
from harness.bridge import plugbridge

FLAWED = Path(__file__).with_name("flawed.py")
CASES = {"settings-schema", "wrong-settings", "credential-names", "renewal", "credential-leaks"}
REAL = "a real one, 7Qx"


def check(folder, flaws, samples=({"tool": "push"},), settings=("--set", "word=12345")):
    (folder / "samples.json").write_text(json.dumps(samples))
    options = "--json", "--transport", "unix", "--log-level", "info", "--samples", folder / "samples.json"
    options += "--pass-env", "FLAWS"
    done = plugbridge(
        "check", *options, *settings, "--", FLAWED, env={"FLAWS": f"configured {flaws}", "FORGE": REAL}
    )
    assert REAL not in done.stdout + done.stderr
    return {case["case"]: case for case in json.loads(done.stdout)["cases"]}


def faults(cases):
    return {name: case["status"] for name, case in cases.items() if case["status"] in ("fail", "warn")}


def test_a_sound_plugin_passes_with_a_credential_from_the_samples_and_each_case_is_documented(tmp_path):
    sample = {"tool": "push", "credentials": {"forge": "${FORGE}"}, "result": {"length": len(REAL)}}
    cases = check(tmp_path, "", [sample])
    assert faults(cases) == {}
    assert {cases[name]["status"] for name in CASES} == {"pass"}
    page = (ROOT / "docs/authors/checking.md").read_text()
    assert [name for name in CASES if f"`{name}`" not in page] == []


def test_a_repeated_secret_is_found_in_errors_output_and_describe_and_is_not_shown(tmp_path):
    flaws = "quotes-credential prints-credential quotes-secret any-key no-renewal"
    cases = check(tmp_path, flaws, [{"tool": "push", "credentials": {"forge": "${FORGE}"}}])
    assert faults(cases) == {
        "results": "fail",
        "credential-leaks": "fail",
        "wrong-settings": "fail",
        "settings-schema": "warn",
        "renewal": "warn",
    }
    assert "An error of push repeats the credential 'forge'" in cases["credential-leaks"]["problem"]
    assert "Its output repeats the credential 'forge'" in cases["credential-leaks"]["problem"]
    assert cases["wrong-settings"]["problem"] == "Describe repeats the secret 'word'"


def test_a_name_that_cannot_be_granted_and_an_exit_on_wrong_settings_fail(tmp_path):
    cases = check(tmp_path, "bad-credential dies-of-settings")
    assert faults(cases) == {"credential-names": "fail", "wrong-settings": "fail"}
    assert "exited with code 1" in cases["wrong-settings"]["problem"]


@pytest.mark.parametrize(
    ("flaws", "problem", "fix"),
    [("", "--set word: is missing", "--set NAME=VALUE"), ("bad-settings-schema", "schema", "JSON Schema")],
)
def test_a_start_that_fails_over_settings_says_so(tmp_path, flaws, problem, fix):
    (case,) = check(tmp_path, flaws, settings=()).values()
    assert case["status"] == "fail"
    assert problem in case["problem"]
    assert fix in case["fix"]
