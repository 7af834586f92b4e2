"""Serves OpenAPI documents through a real bridge, and reports what became of their operations.

A sample of the tools is called against a recorder on loopback, and other validators judge the requests.
"""

import argparse
import dataclasses
import json
import random
import re
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil
import yaml

from bench.report import Report
from harness import MODERN
from harness.bridge import Bridge, plugbridge
from harness.openapi_survey import Recorder, converted, judge, judge_again, try_tool
from harness.programs import eventually

METHODS = {"get", "put", "post", "delete", "options", "head", "patch", "trace"}
MAX_START_SECONDS = 120
# Enough names to look into a finding.
SHOWN = 3


def survey(document, folder, options):
    """The document's row of the table, and the names that each finding is about."""
    text = document.read_text(encoding="utf-8")
    root = json.loads(text) if document.suffix == ".json" else yaml.load(text, yaml.CBaseLoader)
    operations = sum(len(METHODS & item.keys()) for item in root["paths"].values())
    with Recorder() as recorder:
        config = f"""
            [plugins.api]
            openapi = {json.dumps(str(document))}
            base_url = "{recorder.url}/."
            include = ["*"]
        """
        began = time.perf_counter()
        with Bridge(folder, config) as bridge:
            bridge.line_with("listening on", within=MAX_START_SECONDS)
            client = bridge.client(MODERN)
            tools = eventually(lambda: all_tools(client), MAX_START_SECONDS)
            seconds = time.perf_counter() - began
            processes = [psutil.Process(bridge.process.pid), *bridge.descendants()]
            megabytes = sum(each.memory_info().rss for each in processes) / 1e6
            sample = random.Random(options.seed).sample(tools, min(options.sample, len(tools)))
            trials = [try_tool(client, recorder, tool, options.seed) for tool in sample]
        listing = json.loads(plugbridge("list", "--json", bridge.config, timeout=MAX_START_SECONDS).stdout)
    judged = converted(document, folder) if "swagger" in root else document
    judge(judged, trials)
    accepted = sum(not each.problems for each in trials)
    if judged.suffix == ".json":
        judge_again(judged, trials)
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        (options.keep / f"{document.stem}.json").write_text(json.dumps(list(map(dataclasses.asdict, trials))))
    row = (
        f"{document.name}, {root.get('openapi') or root['swagger']}, {len(text.encode()) / 1e6:.1f} MB",
        operations,
        f"{len(tools):,} ({len(tools) / operations:.1%})",
        len({each["tool"] for each in listing["warnings"]}),
        seconds,
        megabytes,
        f"{sum(bool(each.request) for each in trials)} of {len(trials)}",
        accepted,
        sum(not each.problems for each in trials) - accepted,
    )
    return row, findings(listing, trials), len(tools) / operations


def all_tools(client):
    page = client.request("tools/list").result()
    tools = page["tools"]
    while "nextCursor" in page:
        page = client.request("tools/list", {"cursor": page["nextCursor"]}).result()
        tools += page["tools"]
    return tools


def findings(listing, trials):
    found = defaultdict(list)
    for each in listing["plugins"]:
        if each["problem"]:
            found[f"Down: {each['problem']}"].append(each["id"])
    for each in listing["left_out"]:
        found[f"Left out: {each['reason']}"].append(each["name"])
    for each in listing["warnings"]:
        found[f"Warning: {re.sub('[0-9]+ characters', 'many characters', each['problem'])}"].append(
            each["tool"]
        )
    for each in trials:
        if each.problems:
            found[f"{'Not accepted' if each.request else 'Not sent'}: {'; '.join(each.problems)}"].append(
                each.tool
            )
    return found


def main():
    parser = argparse.ArgumentParser("scripts/survey-openapi", description=__doc__)
    parser.add_argument("documents", nargs="+", type=Path)
    parser.add_argument("--sample", type=int, default=100, help="how many tools of each document to call")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save the arguments, requests and verdicts")
    options = parser.parse_args()
    rows, shares = [], []
    for document in options.documents:
        with tempfile.TemporaryDirectory() as folder:
            row, found, share = survey(document.resolve(), Path(folder), options)
        rows.append(row)
        shares.append(100 * share)
        print(f"\n### {document.name}\n")
        for what, names in found.items():
            print(f"- {what} ({len(names)}: {', '.join(names[:SHOWN])})", flush=True)
    report = Report()
    columns = "operations", "tools", "tools with warnings", "s to be ready", "MB", "sent"
    report.table("Documents", "", *columns, "openapi-core accepts", "of the rest, openapi-backend accepts")
    for row in rows:
        report.row(*row)
    report.target("Operations that became tools", shares, at_least=98, unit="%")
    report.close()


if __name__ == "__main__":
    main()
