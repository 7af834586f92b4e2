"""Who sees which instances in /status and /metrics, and how an admin stops one."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import MODERN, PLUGINS
from harness.bridge import bearer, token
from harness.in_process import command
from harness.programs import eventually

COUNTER = """
import asyncio, itertools, os
from plugbridge_kit import Plugin

if os.path.exists(os.environ["POISON"]):
    raise SystemExit(3)
plugin, numbers = Plugin("counter"), itertools.count(1)

@plugin.tool
def count():
    return next(numbers)

@plugin.tool
async def wait():
    print("waiting")
    await asyncio.Event().wait()

@plugin.tool
def grow(name: str):
    plugin.add_tool(name, wait, timeout=0.05)
    return name

if __name__ == "__main__":
    plugin.run()
"""
ODD = "[red]eve/../?&#é"
ADMIN = ["mcp", "plugbridge:admin"]
CONFIG = f"""
[plugins.own]
python = "counter.py"
env.POISON = "POISON_PATH"
instance_per = "user"
max_instances = 3
breaker.failures = 1
[plugins.team]
python = "counter.py"
env.POISON = ""
instance_per = "tenant"
[plugins.one]
python = "counter.py"
env.POISON = ""
[toolsets.counts]
include = ["*__count"]
{token("ann-secret", tenant="acme")}
{token("bob-secret", tenant="acme")}
{token("eve-secret", ODD)}
{token("root-secret", scopes=ADMIN)}
{token("help-secret", scopes=ADMIN, toolsets=["counts"])}
{token("scraper-secret", scopes=["plugbridge:metrics"])}
{token("monitor-secret", scopes=["mcp", "plugbridge:metrics"])}
"""


def start(host, folder, more=""):
    (folder / "counter.py").write_text(COUNTER)
    return host(CONFIG.replace("POISON_PATH", str(folder / "poison")) + more, folder)


@pytest.fixture
def bridge(host, tmp_path):
    return start(host, tmp_path)


@pytest.fixture(scope="module")
def busy(host_for_module, tmp_path_factory):
    """Three users fill the cap, a fourth was refused, and Bob has a call running."""
    bridge = start(host_for_module, tmp_path_factory.mktemp("busy"))
    for user in ("ann", "bob", "eve"):
        count(bridge, user, "own"), count(bridge, user, "team")
    assert client(bridge, "root").call("own__count").error()["code"] == "overloaded"
    client(bridge, "bob").call("own__wait")
    bridge.line_with("[own] (for acme/bob) waiting")
    return bridge


def client(bridge, user):
    return bridge.client(MODERN, bearer(f"{user}-secret"))


def count(bridge, user, plugin):
    return int(client(bridge, user).call(f"{plugin}__count").result()["content"][0]["text"])


def read(bridge, user, path):
    return bridge.get(path, **bearer(f"{user}-secret"))[1]


def status(bridge, user):
    return {each["id"]: each for each in json.loads(read(bridge, user, "/status"))["plugins"]}


def owners(plugin):
    return [(each["tenant"], each["user"]) for each in plugin["instances"]]


def metrics(bridge, user, plugin):
    families = text_string_to_metric_families(read(bridge, user, "/metrics"))
    samples = (sample for family in families for sample in family.samples)
    return {
        each.name.removeprefix("plugbridge_"): each.value
        for each in samples
        if each.labels == {"plugin": plugin}
    }


def run(user, *arguments):
    return command(*arguments, env={"PLUGBRIDGE_TOKEN": f"{user}-secret"})


def test_a_user_sees_only_the_instances_that_serve_them(busy):
    seen = status(busy, "ann")

    assert [owners(each) for each in seen.values()] == [[("acme", "ann")], [("acme", None)], [(None, None)]]
    own = seen["own"]
    assert (len(own["replicas"]), own["instance_count"], own["in_flight"]) == (1, 1, 0)
    assert (own["cap_refusals"], own["cap_evictions"]) == (None, None)
    assert metrics(busy, "ann", "own")["instances"] == 1


def test_an_admin_sees_whose_each_instance_is(busy):
    own = status(busy, "root")["own"]

    assert owners(own) == [("acme", "ann"), ("acme", "bob"), ("default", ODD)]
    assert [each["in_flight"] for each in own["instances"]] == [0, 1, 0]


def test_a_monitor_sees_what_an_admin_does_and_can_do_nothing_else(busy):
    assert owners(status(busy, "scraper")["own"]) == owners(status(busy, "root")["own"]) != []
    assert run("scraper", "status", busy.url).returncode == 0
    assert client(busy, "scraper").request("tools/list").response()["status"] == 403
    assert busy.get("/admin/approvals", **bearer("scraper-secret"))[0] == 403


def test_a_confined_admin_gets_the_totals_and_no_names(busy):
    own = status(busy, "help")["own"]

    assert (own["instance_count"], own["in_flight"], own["instances"]) == (3, 1, [])
    assert "acme" not in read(busy, "help", "/status")


def test_metrics_show_the_cap_and_its_refusals_and_name_nobody(busy):
    wanted = {"instances": 3, "max_instances": 3, "cap_refusals_total": 1, "failing_instances": 0}

    assert metrics(busy, "scraper", "own").items() >= wanted.items()
    assert "max_instances" not in metrics(busy, "scraper", "one")
    assert not [name for name in ("acme", "bob", "eve/") if name in read(busy, "root", "/metrics")]


def test_the_status_command_shows_ids_as_text(busy):
    shown = run("root", "status", busy.url)

    rows = [line.split() for line in shown.stdout.splitlines()]
    assert shown.returncode == 0
    assert ["own", "user", "3", "3", "0"] in rows
    assert ["own", "default", ODD, "ready"] in [row[:4] for row in rows]


def test_an_idle_plugin_is_healthy_everywhere(bridge):
    listed = run("root", "list", "--url", bridge.url)

    assert (listed.returncode, run("root", "status", bridge.url).returncode) == (0, 0)
    assert status(bridge, "root")["own"]["state"] == "idle"
    assert bridge.get("/readyz")[0] == 200
    assert metrics(bridge, "scraper", "own").items() >= {"plugin_up": 1, "instances": 0}.items()


def test_a_failing_instance_shows_only_to_its_owner_and_to_operators(bridge):
    count(bridge, "ann", "own")
    (bridge.folder / "poison").touch()
    assert client(bridge, "bob").call("own__count").error()["code"] == "unavailable"
    eventually(lambda: metrics(bridge, "scraper", "own")["restarts_total"])

    assert metrics(bridge, "scraper", "own").items() >= {"plugin_up": 1, "failing_instances": 1}.items()
    assert "exited with code 3" in run("bob", "status", bridge.url).stdout
    assert "exited" not in read(bridge, "ann", "/status")
    assert status(bridge, "ann")["own"].items() >= {"restarts": 0, "failing_instances": 0}.items()


def test_a_breaker_does_not_give_away_the_name_of_an_owners_own_tool(bridge):
    ann = client(bridge, "ann")
    ann.call("own__grow", name="diary").result()
    assert ann.call("own__diary").error()["code"] == "deadline_exceeded"

    assert 'plugbridge_open_breakers{kind="tool",name="(private)",plugin="own"} 1.0' in read(
        bridge, "scraper", "/metrics"
    )
    assert "diary" not in read(bridge, "scraper", "/metrics") + read(bridge, "scraper", "/status")


@pytest.mark.parametrize(
    ("user", "arguments", "reason"),
    [
        ("bob", "own --user bob --tenant acme", "needs a token with the scope plugbridge:admin"),
        ("monitor", "one", "needs a token with the scope plugbridge:admin"),
        ("help", "own --user bob --tenant acme", "confined to toolsets"),
        ("root", "onw --user bob", "There is no plugin 'onw'"),
        ("root", "own --user bob", "not running the instance of own for user 'bob' of tenant 'default'"),
        ("root", "own --user= --tenant acme", "for user '' of tenant 'acme'"),
        ("root", "own --tenant acme", "name a user"),
        ("root", "team --user bob --tenant acme", "name a tenant and no user"),
        ("root", "team", "name a tenant and no user"),
        ("root", "one --user bob", "name no user and no tenant"),
    ],
)
def test_a_mistaken_or_forbidden_stop_is_an_error_and_stops_nothing(busy, user, arguments, reason):
    done = run(user, "stop", busy.url, *arguments.split())

    assert (done.returncode, done.stdout) == (1, "")
    assert reason in done.stderr
    assert [each["instance_count"] for each in status(busy, "root").values()] == [3, 2, 1]


def test_a_misspelled_parameter_does_not_widen_a_stop(busy):
    path = "/admin/instances/stop?plugin=team&tenant=acme&usr=bob"

    assert client(busy, "root").exchange("POST", path=path).getresponse().status == 400


def test_an_admin_stops_one_instance_and_the_next_call_starts_another(bridge):
    assert [count(bridge, user, "own") for user in ("ann", "eve")] == [1, 1]
    waiting = client(bridge, "eve").call("own__wait")
    bridge.line_with("waiting")

    done = run("root", "stop", bridge.url, "own", "--user", ODD)

    assert (
        done.stdout == f"This bridge is stopping the instance of own for user '{ODD}' of tenant 'default'.\n"
    )
    assert waiting.error()["code"] == "unavailable"
    bridge.line_with(f"plugin own (for default/{ODD}) stops, since admin default/root asked for it")
    assert [count(bridge, user, "own") for user in ("ann", "eve")] == [2, 1]
    for plugin, *options in (["team", "--tenant", "acme"], ["one"]):
        count(bridge, "ann", plugin)
        assert run("root", "stop", bridge.url, plugin, *options).returncode == 0
        assert status(bridge, "root")[plugin]["state"] == "idle"
        assert count(bridge, "ann", plugin) == 1


def test_a_bridge_without_tokens_logs_the_key_that_stops_a_plugin(host):
    bridge = host(f'[plugins.good]\npython = "{PLUGINS / "good.py"}"\ninstance_per = "user"')
    bridge.client().call("good__scarce").result()
    key = re.search(r"PLUGBRIDGE_TOKEN=(\S+)", bridge.line_with("to stop a plugin"))[1]

    assert "needs the key" in command("stop", bridge.url, "good").stderr
    assert command("stop", bridge.url, "good", env={"PLUGBRIDGE_TOKEN": key}).returncode == 0
    assert bridge.status("good")["state"] == "idle"


def test_a_plugin_that_no_call_could_start_again_is_not_stopped(host, tmp_path):
    (tmp_path / "poison").touch()
    bridge = start(host, tmp_path, '[plugins.far]\naddress = "unix:absent.sock"\n')

    assert "has never been ready" in run("root", "stop", bridge.url, "own", "--user", "ann").stderr
    assert "is reached at an address" in run("root", "stop", bridge.url, "far").stderr


def test_an_instance_is_stopped_on_whichever_bridge_has_it(host, tmp_path_factory, valkey, monkeypatch):
    here, there = (start(host, tmp_path_factory.mktemp("bridge"), valkey.config) for _ in range(2))
    assert [count(there, user, "own") for user in ("ann", "bob")] == [1, 1]
    stop = "root", "stop", here.url, "own", "--tenant", "acme", "--user"

    assert run(*stop, "ann").stdout.startswith("Another bridge is stopping")
    there.line_with("plugin own (for acme/ann) stops, since admin default/root asked for it")
    monkeypatch.setattr("plugbridge.admin.instances.CONFIRMATION_WAIT", 0.1)
    assert "no other said within 0.1 s that it was" in run(*stop, "bbo").stderr
    assert owners(status(there, "root")["own"]) == [("acme", "bob")]
