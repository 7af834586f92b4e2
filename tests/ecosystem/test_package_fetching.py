"""Packages that come over TLS, to commands and to a bridge that serves."""

import base64
import json
import os
import pty
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256

import pytest

from harness import MODERN, WAIT
from harness.bridge import bearer, plugbridge, plugin, token
from harness.forking import COMMAND
from harness.package_index import serving_index
from harness.packages import GREETER, write_package
from harness.programs import Program, environment, eventually, needs
from harness.publisher import Publisher
from harness.sites import Site
from plugbridge.packages import download, store
from plugbridge.packages.format import BadPackage

OTHER = plugin("common")


@pytest.fixture
def site(tmp_path, monkeypatch):
    with Publisher(tmp_path) as site:
        for name, value in (site.env | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
            monkeypatch.setenv(name, value)
        site.data = write_package(tmp_path / "greeter.zip").read_bytes()
        site.sha256 = sha256(site.data).hexdigest()
        site.source = f"{site.url.replace('//', '//ada:hunter2@')}/p.zip?signature=hunter3"
        site.entry = (
            f'[plugins.greeter]\npackage = "{site.source}"\nsha256 = "{site.sha256}"\nsandbox = false\n'
        )
        site.kept = lambda: [each.name for each in tmp_path.glob("cache/plugbridge/packages/*")]
        yield site


def redirect(to):
    return lambda handler: handler.begin(302, {"Location": to, "Content-Length": 0})


def greeting(client):
    return json.dumps(client.call("greeter__greet").result()["content"])


def names(client):
    return {each["name"] for each in client.request("tools/list").result()["tools"]}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (None, "answered 404 Not Found"),
        (b"<html>Sign in</html>", "is a web page"),
        (b"PK other bytes", "has the hash"),
        (redirect("https://127.0.0.1:hunter3/"), "could not be downloaded"),
        (redirect("/p.zip"), "more than 10 times"),
        (lambda handler: handler.begin(200, {"Content-Length": 100}, b"PK"), "cut off"),
        (lambda handler: handler.begin(200, {"Content-Length": 2**40}), "larger than the limit"),
        (lambda handler: handler.begin(200, {}, b"PK" * 10**5), "larger than the limit"),
    ],
)
def test_a_bad_download_is_refused_and_leaves_nothing(site, monkeypatch, capsys, answer, reason):
    monkeypatch.setattr(download, "MAX_PACKAGE_BYTES", 10**5)
    site.files["/p.zip"] = answer
    with pytest.raises(BadPackage, match=reason) as refusal:
        store.fetch(site.source, site.sha256)
    assert "hunter" not in f"{refusal.value}{capsys.readouterr()}"
    assert site.kept() == []


def test_a_redirect_to_plain_http_is_not_followed(site):
    with Site() as plain:
        site.files["/p.zip"] = redirect(f"http://127.0.0.1:{plain.port}/p.zip")
        with pytest.raises(BadPackage, match="redirects to plain HTTP"):
            store.fetch(site.source, site.sha256)
    assert site.kept() == plain.requests.items == []


@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [("STALL_SECONDS", 0.5, "sent nothing"), ("MAX_DOWNLOAD_SECONDS", 0, "took more")],
)
def test_a_stalled_or_endless_download_is_given_up(site, monkeypatch, limit, value, reason):
    monkeypatch.setattr(download, limit, value)
    site.hold("/p.zip", site.data)
    with pytest.raises(BadPackage, match=reason):
        store.fetch(site.source, site.sha256)
    assert site.kept() == []


def test_an_unknown_authority_is_refused(site, tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(BadPackage, match="set SSL_CERT_FILE"):
        store.fetch(site.source, site.sha256)


def test_credentials_go_only_to_their_own_server(site, tmp_path, monkeypatch):
    (folder := tmp_path / "storage").mkdir()
    with Publisher(folder) as storage:
        both = tmp_path / "both.pem"
        both.write_text("".join((each / "authority.pem").read_text() for each in (tmp_path, folder)))
        monkeypatch.setenv("SSL_CERT_FILE", str(both))
        site.files["/p.zip"], storage.files["/blob"] = redirect(f"{storage.url}/blob"), site.data
        store.fetch(site.source, site.sha256)
    assert site.requests.items[0][1]["Authorization"] == f"Basic {base64.b64encode(b'ada:hunter2').decode()}"
    assert storage.requests.items[0][1]["Authorization"] is None


def test_a_proxy_is_used(site, monkeypatch):
    with Site() as proxy:
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.port}")
        # Its tunnels end at itself, where there is no TLS.
        monkeypatch.setattr(download, "STALL_SECONDS", 0.5)
        with pytest.raises(BadPackage, match="could not be downloaded"):
            store.fetch(site.source, site.sha256)
    assert f"127.0.0.1:{site.server_port}" in str(proxy.requests.items)
    assert site.requests.items == []


def test_two_fetches_at_once_make_one_download(site, monkeypatch):
    gate, waiting = site.hold("/p.zip", site.data), threading.Event()

    class Noticing(threading.Event):
        def wait(self, timeout=None):
            waiting.set()
            return super().wait(timeout)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(store.fetch, site.source, site.sha256)
        site.asked_for("/p.zip", 1)
        second = pool.submit(store.fetch, site.source, site.sha256, stop=Noticing())
        assert waiting.wait(WAIT)
        gate.set()
        assert first.result(WAIT) == second.result(WAIT)
    assert (site.asked_for("/p.zip"), site.kept()) == (1, [site.sha256])


def test_commands_fetch_only_to_start_and_sweep_what_a_killed_one_left(site, tmp_path):
    (config := tmp_path / "plugbridge.toml").write_text(site.entry)
    site.hold("/p.zip", site.data)
    assert plugbridge("client-config", "claude", config).returncode == 0
    assert site.asked_for("/p.zip") == 0
    with Program([*COMMAND, "list", str(config)]) as killed:
        killed.line_with(f"downloading {site.url}/p.zip")
        killed.process.kill()
    assert site.kept()
    assert not store.has(site.sha256)

    del site.files["/p.zip"]
    failed = plugbridge("list", config)
    assert failed.returncode == 1
    assert "404 Not Found" in failed.stdout + failed.stderr
    assert "hunter" not in failed.stdout + failed.stderr

    site.files["/p.zip"] = site.data
    assert "Hello" in plugbridge("call", "greeter__greet", "--from", config).stdout
    assert site.kept() == [site.sha256]


def test_the_first_list_waits_for_a_fetch_while_others_serve(site, serve):
    gate = site.hold("/p.zip", site.data)
    bridge = serve(site.entry + OTHER)
    client = bridge.client(MODERN)  # An older client's greeting would wait too.
    listing = client.request("tools/list")
    eventually(lambda: bridge.status("common")["state"] == "ready")
    assert bridge.status("greeter")["state"] == "starting"
    gate.set()
    assert "greeter__greet" in str(listing.result())
    assert "Hello" in greeting(client)
    assert bridge.lines_with("ERROR") == bridge.lines_with("hunter") == []


def test_a_failed_fetch_is_retried_and_opened_with_the_access_in_force(site, serve):
    bridge = serve(site.entry + OTHER, flags=["--log-level", "debug"])
    client = bridge.client()
    assert "greeter__greet" not in names(client)
    bridge.line_with("greeter", "404 Not Found")
    assert "INFO reloaded" in bridge.reload()
    assert "not reloaded" in bridge.reload(f"mistake = 1\n{site.entry}hidden = true\n{OTHER}")
    site.files["/p.zip"] = site.data
    eventually(lambda: bridge.status("greeter")["state"] == "ready")
    assert "greeter__greet" not in names(client)
    assert bridge.lines_with("hunter") == []


def test_a_reload_waits_for_its_package_but_access_and_signals_do_not(site, serve):
    bridge = serve(OTHER + token("ada-1") + token("bob-1"))
    bridge.client(headers=bearer("bob-1"))
    gate, wanted = site.hold("/p.zip", site.data), OTHER + site.entry + token("ada-1")
    bridge.config.write_text(wanted)
    bridge.request_reload()
    bridge.line_with("downloading")
    assert bridge.get("/status", **bearer("bob-1"))[0] == 401
    assert "greeter" not in bridge.get("/status", **bearer("ada-1"))[1]

    bridge.request_reload()
    bridge.line_with("until these are fetched: greeter", count=2)
    bridge.config.write_text("not read")
    gate.set()
    bridge.line_with("INFO reloaded")
    assert "Hello" in greeting(bridge.client(headers=bearer("ada-1")))
    assert site.asked_for("/p.zip") == 1

    upgrade = wanted.replace(site.sha256, "0" * 64)
    assert "has the hash" in bridge.reload(upgrade)
    assert "Hello" in greeting(bridge.client(headers=bearer("ada-1")))

    site.hold("/p.zip", site.data)
    bridge.request_reload()
    site.asked_for("/p.zip", 3)
    assert "INFO reloaded" in bridge.reload(wanted)
    bridge.config.write_text(upgrade.replace("0" * 64, "1" * 64))
    bridge.request_reload()
    site.asked_for("/p.zip", 4)
    bridge.process.terminate()
    assert bridge.process.wait(WAIT) == 0


def test_watching_retries_a_failed_fetch_with_pauses(site, serve):
    bridge = serve(OTHER, flags=["--watch"])
    bridge.line_with("listening on")
    times = []

    def fail_twice(handler):
        times.append(time.monotonic())
        handler.begin(200 if len(times) > 2 else 503, {"Content-Length": len(site.data)}, site.data)

    site.files["/p.zip"] = fail_twice
    bridge.config.write_text(OTHER + site.entry)
    bridge.line_with("INFO reloaded")
    assert len(bridge.lines_with("not reloaded", "503")) == 1
    assert times[1] - times[0] >= 0.9
    assert times[2] - times[1] >= 1.9
    assert "Hello" in greeting(bridge.client())


def test_after_fetch_a_bridge_needs_no_source_and_no_writable_store(site, tmp_path):
    site.files["/p.zip"], cache = site.data, tmp_path / "cache"
    script, config = tmp_path / "script.py", tmp_path / "plugbridge.toml"
    secrets = 'env = { KEY = "${UNSET_KEY}" }\nsettings = { greeting = "${UNSET_KEY}" }\n'
    remote = '[plugins.remote]\nmcp = "${UNSET_URL}"\n'
    config.write_text(f'{site.entry}{secrets}[plugins.script]\npython = "script.py"\n{remote}')
    block = '# /// script\n# dependencies = ["tiny"]\n# ///\n'
    script.write_text(f"{block}import tiny\nprint('has started')\n{GREETER}")
    with serving_index() as index:
        index.add_wheel("tiny", "1.0")
        env = {"UV_INDEX": f"{index.url}/simple"}
        done = plugbridge("fetch", config, env=env, timeout=6 * WAIT)
    assert done.returncode == 0, done.stderr
    assert done.stdout == f"greeter: greeter 1.0.0 is in {store.folder_of(site.sha256)}\n"
    assert f"downloaded {site.url}/p.zip" in done.stderr
    assert "has started" not in done.stderr

    site.files.clear()
    config.write_text(config.read_text().replace(remote, ""))
    # Root ignores modes, so it takes a mount.
    read_only = [needs("bwrap"), "--dev-bind", "/", "/", "--ro-bind", cache, cache, "--unshare-net"]
    listed = subprocess.run(
        [*read_only, *COMMAND, "list", config],
        env=environment(env | {"UNSET_KEY": "Hi"}),
        capture_output=True,
        text=True,
        timeout=2 * WAIT,
    )
    assert listed.returncode == 0, listed.stdout + listed.stderr
    assert "greeter__greet" in listed.stdout
    assert "script__greet" in listed.stdout


def test_fetch_shows_a_bar_on_a_terminal_and_goes_on_after_a_failure(site, tmp_path):
    site.files["/p.zip"] = site.data
    broken = f'[plugins.broken]\npackage = "gone.zip"\nsha256 = "{"0" * 64}"\n'
    (config := tmp_path / "plugbridge.toml").write_text(broken + site.entry)
    ours, theirs = pty.openpty()
    env = environment({"TERM": "xterm", "COLUMNS": "100"})
    done = subprocess.run([*COMMAND, "fetch", config], env=env, stderr=theirs, timeout=2 * WAIT)
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert done.returncode == 1
    assert "━" in shown.decode()
    assert "plugin broken cannot start" in shown.decode()
    assert site.kept() == [site.sha256]
