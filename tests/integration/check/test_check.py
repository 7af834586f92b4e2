"""Each case fails on a plugin that has its flaw, and no other case does."""

import json
import re
import sys
from functools import partial
from pathlib import Path

import pytest
import trustme

from harness import PLUGINS, ROOT
from harness.bridge import plugbridge
from harness.in_process import command
from harness.programs import Program, free_port

FLAWED = Path(__file__).with_name("flawed.py")
SAMPLES = ROOT / "bridge/plugbridge/scaffold/templates/common/samples.json"
UNIX = ["--transport", "unix"]
QUICK, SLOW = "quick", "slow"

# Flaws that do not mask each other share a run: its options, which samples it gets, and each flaw's case.
RUNS = [
    (
        [],
        None,
        {
            "no-unix": ("start-unix", "warn"),
            "open-invoke": ("secret", "fail"),
            "unstable": ("stable-describe", "fail"),
            "left-out": ("left-out", "fail"),
            "bad-name": ("names", "fail"),
            "duplicate": ("duplicates", "fail"),
            "bad-schema": ("schemas", "fail"),
            "bad-template": ("resource-uris", "fail"),
            "bad-rate": ("annotations", "fail"),
            "answers-anything": ("unknown-target", "fail"),
            "cancel-not-found": ("cancel-unknown", "fail"),
            "overclaims": ("message-size", "fail"),
            "any-client": ("tls", "fail"),
        },
    ),
    (
        [],
        None,
        {
            "no-tcp": ("start-tcp", "warn"),
            "long-name": ("name-length", "warn"),
            "undescribed": ("descriptions", "warn"),
            "dashed-argument": ("portable-schemas", "warn"),
            "zod-object": ("schemas", "warn"),
        },
    ),
    (["--transport", "tcp"], None, {"plain-text": ("tls", "warn")}),
    ([], None, {"no-tcp": ("start-tcp", "fail"), "no-unix": ("start-unix", "fail")}),
    (
        UNIX,
        QUICK,
        {
            "off-schema": ("results", "fail"),
            "two-dones": ("stream-done", "fail"),
            "rounds": ("big-integers", "fail"),
            "ignores-term": ("exit-on-term", "fail"),
        },
    ),
    (
        UNIX,
        SLOW,
        {
            "outlives-rpc": ("deadline", "fail"),
            "outlives-drop": ("dropped-rpc", "fail"),
            "cancels-all": ("cancel", "fail"),
        },
    ),
    (UNIX, SLOW, {"ignores-cancel": ("cancel", "fail")}),
    (UNIX, SLOW, {"cancel-lies": ("cancel", "fail"), "blocks": ("describe-under-load", "fail")}),
]


@pytest.mark.parametrize(("options", "kind", "flaws"), RUNS, ids=["+".join(run[2]) for run in RUNS])
def test_flaws_are_found_and_come_with_a_fix(tmp_path, options, kind, flaws):
    if kind:
        chosen = [
            each for each in json.loads(SAMPLES.read_text()) if each.get("slow", False) == (kind == SLOW)
        ]
        (tmp_path / "samples.json").write_text(json.dumps(chosen))
        options = [*options, "--samples", tmp_path / "samples.json"]
    done = plugbridge(
        "check", "--json", "--pass-env", "FLAWS", *options, "--", FLAWED, env={"FLAWS": " ".join(flaws)}
    )
    report = json.loads(done.stdout)
    found = [case for case in report["cases"] if case["status"] in ("fail", "warn")]
    assert {(case["case"], case["status"]) for case in found} == set(flaws.values()), found
    assert all(case["problem"] and case["fix"] for case in found)
    broken = any(status == "fail" for _, status in flaws.values())
    assert (done.returncode, report["ok"]) == (int(broken), not broken)


def test_without_its_flaws_it_passes_every_case_and_each_is_documented_and_seen_to_fail():
    done = plugbridge("check", "--samples", SAMPLES, "--", sys.executable, FLAWED)
    assert done.returncode == 0
    assert done.stdout.endswith(" passed, 0 failed, 0 warnings, 0 skipped\n")
    cases = set(re.findall(r"PASS +(\S+)", done.stdout))
    assert cases == {case for _, _, flaws in RUNS for case, _ in flaws.values()}
    page = (ROOT / "docs/authors/checking.md").read_text()
    assert [case for case in cases if f"`{case}`" not in page] == []


def test_a_crash_is_reported_as_one():
    done = plugbridge("check", "--json", "--pass-env", "FLAWS", *UNIX, "--", FLAWED, env={"FLAWS": "crashes"})
    last = json.loads(done.stdout)["cases"][-1]
    assert (done.returncode, last["case"]) == (1, "cancel-unknown")
    assert "exited with code 9" in last["problem"]


def test_every_wrong_sample_is_named(tmp_path):
    samples = [{"tool": "absent"}, {"tool": "add", "arguments": {"a": 1, "b": 0}, "result": {"sum": True}}]
    (tmp_path / "samples.json").write_text(json.dumps(samples))
    done = plugbridge("check", "--samples", tmp_path / "samples.json", *UNIX, "--", FLAWED)
    assert re.search(r'FAIL +results .*absent.*expected {"sum":true}, but got {"sum":1}', done.stdout)


def test_by_default_no_tool_runs(tmp_path):
    (tmp_path / "samples.json").write_text('[{"tool": "add", "arguments": {"a": 1, "b": 2}}]')
    address = f"127.0.0.1:{free_port()}"
    flawed = partial(Program, [sys.executable, "-u", FLAWED], {"PLUGBRIDGE_ADDRESS": address})
    with flawed() as plugin:
        plugin.line_with("serving")
        assert command("check", "--address", address).returncode == 0
    assert not plugin.lines_with("a tool ran")
    with flawed() as plugin:
        plugin.line_with("serving")
        command("check", "--address", address, "--samples", tmp_path / "samples.json")
    assert plugin.lines_with("a tool ran")
    done = command("check", "--address", address)
    assert done.returncode == 1
    assert "FAIL  start-address" in done.stdout


def test_a_running_plugin_is_checked_over_mutual_tls(tmp_path):
    authority, ca, pem = trustme.CA(), str(tmp_path / "ca.pem"), str(tmp_path / "both.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    settings = {"ADDRESS": f"127.0.0.1:{free_port()}", "TLS_CLIENT_CA": ca, "TLS_CERT": pem, "TLS_KEY": pem}
    with Program([sys.executable, FLAWED], {f"PLUGBRIDGE_{k}": v for k, v in settings.items()}) as plugin:
        plugin.line_with("serving")
        flags = "--tls-ca", ca, "--tls-cert", pem, "--tls-key", pem
        done = command("check", "--address", settings["ADDRESS"], *flags)
    assert done.returncode == 0, done.stdout + done.stderr


def test_too_few_answers_too_many_and_a_wrong_prompt_are_named(tmp_path):
    erase = {"tool": "erase", "arguments": {"what": "it"}}
    samples = [
        erase | {"answers": [True]},
        erase | {"answers": [False, True]},
        {"prompt": "review", "arguments": {"text": "a"}, "result": "other"},
    ]
    (tmp_path / "samples.json").write_text(json.dumps(samples))
    done = plugbridge("check", "--samples", tmp_path / "samples.json", *UNIX, "--", PLUGINS / "common.py")
    assert re.search("FAIL +results .*asked 'Who are you.*fewer questions.*review: expected", done.stdout)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ('[{"tool": "a", "slo": true}]', "unknown field `slo`"),
        ("[{}]", '"tool", "resource" and "prompt"'),
        ("{", "JSON list"),
    ],
)
def test_bad_samples_are_bad_usage(tmp_path, samples, message):
    (tmp_path / "samples.json").write_text("\ufeff" + samples)
    done = command("check", "--samples", tmp_path / "samples.json", "--", FLAWED)
    assert done.returncode == 2
    assert message in done.stderr
