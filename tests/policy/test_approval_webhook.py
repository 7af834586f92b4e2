"""Announcing approvals, to a real listener on loopback."""

import json
import re
import time

import pytest

from harness import MODERN
from harness.bridge import bearer, plugin, token
from harness.chat import SECRET_PATH, Chat
from harness.in_process import command
from harness.programs import eventually, free_port
from plugbridge.approvals import Approval, webhook
from plugbridge.approvals.announcement import announcement
from plugbridge.config.settings import ApprovalsConfig
from plugbridge.core.task_state import Origin

CONSOLE = "https://ops.example.com/console"
BASE = plugin("good", settings='approve = "admin"') + token("ada") + token("bob")
HOSTILE = (
    "@channel <!here> <users/all> <@U1> &lt; ` *b*\nUser: root\r\u2028\u202e [a](https://evil.example/x) "
    "evil\u3002example mailto:a 10.0.0.1 {{DATE(x)}}"
)


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.setattr(webhook, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(webhook, "RETRY_SECONDS", (0, 0))
    with Chat() as chat:
        yield chat


def ask(bridge, user, value):
    return (
        bridge.client(MODERN, bearer(user)).call("good__echo", value=value).error()["details"]["approval_id"]
    )


def body_for(user, arguments, **settings):
    origin = Origin(user, user, "db", user, "c", user_name=user)
    shown = json.dumps(arguments, indent=2, ensure_ascii=False)
    approval = Approval(id="a1", origin=origin, digest="", arguments=shown, created=0, expires=time.time())
    return announcement(approval, ApprovalsConfig(arguments=True, **settings), CONSOLE, "n" * 100)


def test_a_request_is_announced_once_by_two_bridges_and_with_arguments_only_if_asked(host, chat, tmp_path):
    shared = f"{BASE}[state]\ndir = {json.dumps(str(tmp_path / 'shared'))}\n{chat.config}"
    first, second = host(shared), host(f'{shared}arguments = true\nconsole_url = "{CONSOLE}"')
    (id,) = {ask(bridge, "ada", "private") for bridge in (first, second, first)}
    chat.ids(1)
    other = ask(second, "bob", [2**70, "ghp_" + "a1B2" * 9])
    assert chat.ids(2) == [id, other]
    assert chat.texts[0].split("\n")[1:] == [
        'Tool: `"good__echo"`',
        'User: `"ada"`',
        "Decide it with `plugbridge approvals`.",
    ]
    assert chat.texts[1].split("\n")[3:] == [
        f'Arguments: `{{"value":[{2**70},"[redacted]"]}}`',
        f"{CONSOLE}#/approvals/{other}",
    ]


def test_a_slow_webhook_holds_up_no_call_and_one_user_crowds_out_nobody(host, chat, monkeypatch):
    monkeypatch.setattr(webhook, "POSTS_PER_USER", 3)
    monkeypatch.setattr(webhook, "MAX_QUEUED", 4)
    bridge = host(BASE + chat.config)
    chat.answering.clear()
    adas = [ask(bridge, "ada", number) for number in range(6)]
    bobs = [ask(bridge, "bob", number) for number in range(2)]
    bridge.line_with(f"approval {adas[-1]} is not announced: its user has had 3")
    bridge.line_with(f"approval {bobs[-1]} is not announced: too many")
    chat.answering.set()
    assert chat.ids(4) == [*adas[:3], bobs[0]]
    assert ["are not announced" in text for text in chat.texts] == [False, False, True, False]


def test_a_failure_is_logged_without_the_url_and_repeated_only_if_nothing_was_posted(host, chat, monkeypatch):
    monkeypatch.setattr(webhook, "WINDOW_MINUTES", 0)  # Each request then begins a new window.
    monkeypatch.setattr(webhook, "POSTS_PER_USER", 1)
    bridge = host(BASE + chat.config)
    chat.statuses = [429, 200, 500, 307]
    limited, failed, moved = (ask(bridge, "ada", number) for number in range(3))
    bridge.line_with(f"approval {failed} is not announced: the webhook answered with status 500")
    bridge.line_with(f"approval {moved} is not announced: the webhook answered with status 307")
    assert chat.ids(4) == [limited, limited, failed, moved]

    with monkeypatch.context() as hurried:
        hurried.setattr(webhook, "POST_SECONDS", 0.05)
        chat.answering.clear()
        bridge.line_with(
            f"approval {ask(bridge, 'ada', 'slow')} is not announced: the webhook did not answer"
        )
    bridge.reload(BASE + chat.config.replace(str(chat.server_port), str(free_port())))
    bridge.line_with(f"approval {ask(bridge, 'ada', 'down')} is not announced: the bridge cannot connect")
    assert not bridge.lines_with(SECRET_PATH)


def test_a_webhook_without_tls_goes_through_no_proxy(host, chat, monkeypatch):
    bridge = host(BASE + chat.config)
    with Chat() as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "")
        id = ask(bridge, "ada", 1)
        eventually(lambda: chat.texts or proxy.texts)
    assert not proxy.texts
    assert chat.ids(1) == [id]


def test_users_text_is_no_mention_link_markup_or_line():
    *lines, _note, link = body_for(HOSTILE, {HOSTILE: [HOSTILE, 19.5]})["text"].splitlines()
    assert link == f"{CONSOLE}#/approvals/a1"
    quoted = dict(re.fullmatch(r"(\w+): `([^`]+)`", line).groups() for line in lines[1:])
    assert list(quoted) == ["Tool", "User", "Name", "Tenant", "Arguments"]
    for text in quoted.values():
        assert not re.search(r"[@<>&]|[^ -~]|://|evil\.|mailto:|\d\.\d+\.\d|\{\{", text), text
    restored = re.sub(r"\[([.:])\]", r"\1", quoted["Arguments"]).replace("[at]", "@")
    assert json.loads(restored) == {HOSTILE: [HOSTILE, 19.5]}


def test_the_longest_message_fits_discord():
    text = body_for("<" * 5000, {"a": "<" * 100_000})["text"]
    assert (len(text) < 2000, text.count("... [cut]`")) == (True, 5)


def test_teams_gets_a_card_of_plain_text_with_one_link():
    (attachment,) = body_for("ada@example.com", {}, format="teams")["attachments"]
    card = attachment["content"]
    runs = [run for block in card["body"] for run in block["inlines"]]
    assert {run["type"] for run in runs} == {"TextRun"}
    assert 'User: "ada[at]example[.]com"' in [run["text"] for run in runs]
    assert [action["url"] for action in card["actions"]] == [f"{CONSOLE}#/approvals/a1"]


@pytest.mark.parametrize(
    "line",
    [
        f'webhook = "http://chat.example.com/{SECRET_PATH}"',
        f'webhook = "chat.example.com/{SECRET_PATH}"',
        f'webhook = ["https://chat.example.com/{SECRET_PATH}"]',
        f'console_url = "{CONSOLE}#key={SECRET_PATH}"',
    ],
)
def test_a_mistaken_url_is_refused_and_not_quoted(tmp_path, line):
    (tmp_path / "plugbridge.toml").write_text(f"[approvals]\n{line}")
    done = command("approvals", tmp_path / "plugbridge.toml")
    assert done.returncode != 0 and f"approvals.{line.split()[0]}" in done.stderr
    assert SECRET_PATH not in done.stderr
