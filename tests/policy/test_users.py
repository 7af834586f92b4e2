"""Users' names and groups from an identity provider, and users who are blocked."""

import html
import itertools
import json

import pytest

from harness import ERAS, MODERN
from harness.bridge import bearer, plugin, token
from harness.connect import Visitor
from harness.in_process import command
from harness.issuer import Issuer
from harness.programs import eventually
from harness.rpc import HttpClient
from plugbridge.config import ConfigError, load

GROUPS = ["/Care, EU/Tier 1", "Бухгалтерия", "0b9c5f1e-7d43-4a55-9c0e-3f2a6b1d8e77"]
ADMIN = "mcp plugbridge:admin"
BASE = f"""
{plugin("jobs")}
max_concurrency = 4
[plugins.jobs.tools.rows]
approve = "admin"
{plugin("own", "jobs", 'instance_per = "user"')}
[credentials.tracker]
[history]
[tasks]
wait = "50ms"
{token("root", scopes=ADMIN.split())}
{token("static", "grace", tenant="acme", tenants=["globex"])}
"""
tags = (f"job{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def bridge(host_for_module):
    bridge = host_for_module(BASE)
    bridge.client(MODERN, bearer("root")).tools()
    return bridge


@pytest.fixture
def configure(bridge, issuer):
    def configure(jwt="", blocked=(), rest="", succeeds=True):
        auth = f"[auth]\nblocked_users = {json.dumps(list(blocked))}\n"
        verdict = bridge.reload(f"{auth}{BASE}{issuer.config}{jwt}\n{rest}")
        assert verdict.endswith("INFO reloaded") == succeeds, verdict

    configure()
    return configure


def teams(groups=GROUPS):
    return f"""
    [toolsets.care]
    include = ["jobs__finish", "jobs__plain"]
    groups = {json.dumps(groups)}
    [toolsets.build]
    include = ["jobs__build"]
    groups = ["dev"]
    scopes = ["build"]
    [toolsets.rest]
    include = ["*"]
    """


def sees(bridge, secret, path="/mcp", **headers):
    """The names of the plugins' tools; or the status and the reason of the refusal."""
    client = HttpClient(bridge.url.removesuffix("/mcp") + path, MODERN, headers=bearer(secret, **headers))
    answer = client.request("tools/list").response()
    if "result" not in answer:
        return f"{answer['status']} {answer['error_description']}"
    return sorted(each["name"] for each in answer["result"]["tools"] if "plugbridge__" not in each["name"])


def admin(bridge, secret, method, path):
    response = HttpClient(bridge.url, MODERN, headers=bearer(secret)).exchange(method, path=f"/admin/{path}")
    return json.load(response.getresponse())


CARE = ["jobs__finish", "jobs__plain"]
NO_MATCH = "403 no toolset names any of the token's groups"
BLOCKED = "403 this user is blocked"


def test_groups_are_any_text_and_must_match_exactly(bridge, issuer, configure):
    configure('groups_claim = "groups"', rest=teams())
    for group in GROUPS:
        assert sees(bridge, issuer.sign(groups=["other", group])) == CARE
        assert sees(bridge, issuer.sign(groups=group)) == CARE
    for groups in ([], ["/Care, EU"], ["бухгалтерия"], ["care"], ["*"], "dev other"):
        assert sees(bridge, issuer.sign(groups=groups)) == NO_MATCH


def test_a_claim_that_gives_no_groups_is_refused_with_the_reason(bridge, issuer, configure):
    configure('groups_claim = "groups"', rest=teams())
    for claims, reason in [
        ({"Groups": GROUPS}, "has no claim groups"),
        ({"groups": {"dev": True}}, "neither text nor a list of texts"),
        ({"groups": [GROUPS]}, "neither text nor a list of texts"),
        ({"groups": 7}, "neither text nor a list of texts"),
        ({"_claim_names": {"groups": "src1"}}, "the user has too many"),
        ({"hasgroups": True}, "the user has too many"),
    ]:
        assert reason in sees(bridge, issuer.sign(**claims))
    visitor = Visitor(bridge)
    visitor.open()
    assert "has no claim groups" in visitor.submit("sign-in", token=issuer.sign()).problem


@pytest.mark.parametrize(
    ("name", "claims"),
    [
        ("realm_access.roles", {"realm_access": {"roles": GROUPS}}),
        (
            "resource_access.mcp.example.roles",
            {"resource_access": {"mcp": {}, "mcp.example": {"roles": GROUPS}}},
        ),
        ("https://example.com/groups", {"https://example.com/groups": GROUPS}),
    ],
)
def test_a_claim_may_be_nested_or_have_dots_in_its_name(bridge, issuer, configure, name, claims):
    configure(f'groups_claim = "{name}"', rest=teams())
    assert sees(bridge, issuer.sign(**claims)) == CARE


def test_groups_add_to_the_other_limits_and_bind_only_jwts(bridge, issuer, configure):
    configure('groups_claim = "groups"', rest=teams())
    both = [*GROUPS, "dev"]
    assert sees(bridge, issuer.sign(groups=both)) == CARE
    assert sees(bridge, issuer.sign(groups=both, scope="mcp build")) == ["jobs__build", *CARE]
    assert sees(bridge, issuer.sign(groups=both), "/mcp/build") == "403 the token lacks the scope build"
    assert sees(bridge, issuer.sign(groups=both), "/mcp/rest").startswith("404")
    assert sees(bridge, issuer.sign(groups=both, scope=ADMIN)) == CARE
    assert "own__plain" in sees(bridge, "static")
    assert sees(bridge, "static", "/mcp/care") == CARE

    configure('groups_claim = "groups"\ntoolsets_claim = "sets"', rest=teams())
    assert sees(bridge, issuer.sign(groups=both, scope="mcp build", sets="care rest")) == CARE


def test_a_failed_reload_narrows_groups_and_never_lifts_them(bridge, issuer, configure):
    configure('groups_claim = "groups"', rest=teams())
    configure(rest=teams(GROUPS[:1]), succeeds=False)
    bridge.line_with("care.groups would confine nobody")
    assert sees(bridge, issuer.sign(groups=GROUPS[0])) == CARE
    assert sees(bridge, issuer.sign(groups=GROUPS[1])) == NO_MATCH


def test_a_block_applies_beside_groups_that_lack_their_claim(bridge, issuer, configure):
    configure(rest=teams([]).replace('groups = ["dev"]', ""))
    configure(blocked=["grace"], rest=teams(), succeeds=False)
    assert sees(bridge, issuer.sign()) == BLOCKED


def test_a_queued_call_is_refused_once_its_group_loses_the_toolset(bridge, issuer, configure):
    configure('groups_claim = "groups"', rest=teams())
    busy = [(bridge.client(MODERN, bearer(who)), next(tags)) for who in ("root", "static") * 2]
    calls = [client.call("jobs__plain", tag=tag) for client, tag in busy]
    for _, tag in busy:
        bridge.line_with(f"{tag} started")
    queued = bridge.client(MODERN, bearer(issuer.sign(sub="ada", groups=GROUPS))).call(
        "jobs__finish", tag="x"
    )
    eventually(lambda: json.loads(bridge.get("/status", **bearer("root"))[1])["plugins"][0]["queued"])
    configure('groups_claim = "groups"', rest=teams([]))
    for call in calls:
        call.cancel()
    assert (queued.error()["code"], queued.error()["may_have_run"]) == ("permission_denied", False)


@pytest.mark.parametrize("entry", ["grace", " Grace ", "ACME/grace"])
def test_a_blocked_user_is_refused_whatever_they_hold(bridge, issuer, configure, entry):
    visitor = Visitor(bridge).sign_in(issuer.sign())
    configure('name_claim = "name"', blocked=[entry])
    assert sees(bridge, issuer.sign()) == sees(bridge, "static") == BLOCKED
    assert admin(bridge, issuer.sign(scope=ADMIN), "GET", "approvals")["error"] == "forbidden"
    assert bridge.get("/metrics", **bearer(issuer.sign(scope="plugbridge:metrics")))[0] == 403
    assert not visitor.open().user
    assert "blocked" in visitor.submit("sign-in", token="static").problem
    assert (sees(bridge, "static", X_Tenant_Id="globex") == BLOCKED) == ("/" not in entry)
    assert sees(bridge, issuer.sign(sub="graceful", name="grace")) != BLOCKED


def test_a_block_applies_beside_a_typo_in_auth(bridge, issuer, configure):
    configure(blocked=["ada"])
    configure("oops = 1", blocked=["grace"], succeeds=False)
    assert sees(bridge, issuer.sign()) == sees(bridge, issuer.sign(sub="ada")) == BLOCKED


@pytest.mark.parametrize("mistake", ["${PLUGBRIDGE_TEST_UNSET}", 7])
def test_a_limit_applies_beside_a_mistake_in_its_own_list(bridge, issuer, configure, mistake):
    toolset = '[toolsets.care]\ninclude = ["jobs__build", "jobs__finish", "jobs__plain"]\n'
    configure(rest=toolset)
    limits = f"exclude = {json.dumps(['jobs__build', mistake])}\n"
    limits += f"[plugins.jobs.tools.plain]\nscopes = {json.dumps(['other', mistake])}"
    configure(blocked=["grace", mistake], rest=toolset + limits, succeeds=False)
    assert sees(bridge, issuer.sign()) == BLOCKED
    assert sees(bridge, issuer.sign(sub="ada"), "/mcp/care") == ["jobs__finish"]


def test_the_log_says_once_that_an_entry_is_a_name_and_so_blocks_nobody(bridge, issuer, configure):
    configure('name_claim = "email"', blocked=["Ada@example.com"])
    for _ in range(2):
        assert sees(bridge, issuer.sign(sub="u9", email="ada@example.com")) != BLOCKED
    bridge.line_with("user acme/u9 is let in, though blocked_users has their name")
    assert len(bridge.lines_with("user acme/u9 is let in")) == 1


@pytest.mark.parametrize("entries", ['"grace"', '[" "]', "[7]"])
def test_an_entry_that_could_block_nobody_is_a_mistake(tmp_path, entries):
    (file := tmp_path / "plugbridge.toml").write_text(f"[auth]\nblocked_users = {entries}")
    with pytest.raises(ConfigError, match="blocked_users"):
        load([str(file)])


@pytest.mark.parametrize("era", ERAS)
def test_a_block_ends_the_users_calls_tasks_instances_and_streams(bridge, issuer, configure, era):
    grace, root = bridge.client(era, bearer(issuer.sign())).listen(), bridge.client(era, bearer("root"))
    shared, own, task, other = itertools.islice(tags, 4)
    calls = [grace.call("jobs__plain", tag=shared), grace.call("own__plain", tag=own)]
    id = grace.call("jobs__build", tag=task).value()["task_id"]
    spared = root.call("jobs__plain", tag=other)
    for tag in (shared, own, task, other):
        bridge.line_with(f"{tag} started")

    configure(blocked=["grace"], rest="[plugins.jobs.tools.export]\nhidden = true")

    assert [call.error()["code"] for call in calls] == ["cancelled", "cancelled"]
    bridge.line_with(f"{shared} stopped"), bridge.line_with(f"{task} stopped")
    assert json.loads(bridge.get("/status", **bearer("root"))[1])["plugins"][1]["instances"] == []
    eventually(lambda: not grace.open_streams)
    assert not grace.heard("notifications/tools/list_changed")
    root.call("jobs__finish", tag=other).value()
    assert not spared.result()["isError"]
    configure()
    assert (
        bridge.client(era, bearer("static")).call("plugbridge__get_task", task_id=id).error()["may_have_run"]
    )


def test_a_blocked_users_requests_cannot_be_granted_and_a_blocked_admins_grants_are_void(
    bridge, issuer, configure
):
    def ask():
        return (
            bridge.client(MODERN, bearer("static"))
            .call("jobs__rows", count=1)
            .error()["details"]["approval_id"]
        )

    id = ask()
    configure(blocked=["grace"])
    assert id not in str(admin(bridge, "root", "GET", "approvals"))
    assert "is blocked" in str(admin(bridge, "root", "POST", f"approvals/{id}/grant"))
    configure()
    assert (
        admin(bridge, issuer.sign(sub="eve", scope=ADMIN), "POST", f"approvals/{id}/grant")["state"]
        == "granted"
    )
    configure(blocked=["acme/eve"])
    assert ask() != id


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("Grace [b]<i>Hopper", "Grace [b]<i>Hopper"),
        ("a\x1b[2J\n\u202eb\ud800", "a [2J b"),
        ("é" * 3000, "é" * 80),
        ({"first": "Grace"}, ""),
    ],
    ids=["markup", "controls", "long", "not text"],
)
def test_a_name_is_short_text_beside_the_id(bridge, issuer, configure, name, shown):
    configure('name_claim = "name"')
    user = next(tags)
    secret = issuer.sign(sub=user, name=name)
    bridge.client(MODERN, bearer(secret)).call("jobs__rows", count=1).error()
    [waiting] = [
        each for each in admin(bridge, "root", "GET", "approvals")["approvals"] if each["user"] == user
    ]
    assert waiting["user_name"] == shown
    listed = command("approvals", bridge.url, env={"PLUGBRIDGE_TOKEN": "root"}).stdout
    assert (f"user {user} ({shown}) of" if shown else f"user {user} of") in listed
    page = Visitor(bridge).sign_in(secret).page
    assert page.user == user
    assert (f'"user-name">{html.escape(shown)}<' in page.html) == bool(shown)


def test_an_instance_is_shown_with_its_users_name(bridge, issuer, configure):
    configure('name_claim = "name"')
    bridge.client(MODERN, bearer(issuer.sign(sub="u7", name="Ada L"))).call("own__finish", tag="x").value()
    assert "u7 (Ada L)" in command("status", bridge.url, env={"PLUGBRIDGE_TOKEN": "root"}).stdout
