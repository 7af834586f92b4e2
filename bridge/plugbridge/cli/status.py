"""`plugbridge status`."""

import asyncio
import json
from collections import Counter
from datetime import timedelta
from typing import Any

from plugbridge.cli.clients.http import Endpoint, has_many_owners, is_healthy, problem_of
from plugbridge.cli.plugin_tables import print_packages, print_sandboxes
from plugbridge.cli.tables import print_table, with_name
from plugbridge_kit._common.logfmt import one_line


def show(url: str, as_json: bool) -> None:
    status = asyncio.run(Endpoint(url).status())
    plugins, reload_error = status["plugins"], status.get("reload_error")
    if as_json:
        print(json.dumps(status, indent=2, ensure_ascii=False))
    else:
        print_table(
            ("PLUGIN", "STATE", "REPLICAS", "RESTARTS", "IN FLIGHT", "QUEUED", "PROBLEM"),
            [
                (p["id"], p["state"], _ready(p), p["restarts"], p["in_flight"], p["queued"], problem_of(p))
                for p in plugins
            ],
        )
        _print_instances(list(filter(has_many_owners, plugins)))
        print_packages(plugins)
        print_sandboxes(plugins)
        print_table(
            ("OPEN BREAKER", "TENANT", "LAST FAULT"),
            [
                (each["name"], each["tenant"] or "(another)", each["fault"] or "")
                for p in plugins
                for each in p["open_breakers"]
            ],
        )
        print_table(
            ("WITHHELD", "WHY"),
            [
                (f"{p['id']}: {each['kind']} {each['name']}", each["reason"])
                for p in plugins
                for each in p.get("withheld", ())  # An older bridge sends none.
            ],
        )
        if reload_error:
            print(f"\nThe last reload failed: {one_line(reload_error)}")
    raise SystemExit(int(bool(reload_error) or not all(map(is_healthy, plugins))))


def _print_instances(plugins: list[dict[str, Any]]) -> None:
    print_table(
        ("PLUGIN", "ONE FOR EACH", "INSTANCES", "MAX INSTANCES", "FAILING"),
        [
            (p["id"], p["instance_per"], p["instance_count"], p["max_instances"], p["failing_instances"])
            for p in plugins
        ],
    )
    print_table(
        ("INSTANCE OF", "TENANT", "USER", "STATE", "IDLE FOR", "RESTARTS", "IN FLIGHT", "QUEUED", "PROBLEM"),
        [_instance_row(p["id"], each) for p in plugins for each in p["instances"]],
    )


def _instance_row(plugin: str, instance: dict[str, Any]) -> tuple[object, ...]:
    idle = instance["idle_seconds"]
    return (
        plugin,
        instance["tenant"],
        with_name(instance["user"] or "", instance.get("user_name")),
        instance["state"],
        "" if idle is None else timedelta(seconds=idle),
        instance["restarts"],
        instance["in_flight"],
        instance["queued"],
        problem_of(instance),
    )


def _ready(plugin: dict[str, Any]) -> str:
    states = Counter(each["state"] for each in plugin["replicas"])
    others = [f"{states.pop(state)} {state}" for state in ("draining", "waiting") if state in states]
    return ", ".join([f"{states['ready']}/{states.total()}", *others])
