"""A real bridge finds a document and its files, on disk and at a URL, with and without a sandbox."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.bridge import plugbridge
from harness.programs import needs

DOCUMENT = """\
swagger: 2.0
basePath: /api/v1
paths:
  /pets.json:
    $ref: paths/pets.yaml
  /broken:
    get: {operationId: broken, parameters: [{$ref: ../outside.yaml}]}
  /long:
    get: {operationId: %s}
""" % ("long" * 20)
MOVED = {"/docs/latest": "/openapi.txt", "/paths/old.yaml": "/v2/new.yaml"}


@contextmanager
def serving(folder):
    """Gives its URL, and the path and the key of each request."""
    seen = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path not in MOVED:
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", MOVED[self.path])
            return self.end_headers()

        def log_message(self, *_):
            seen.append((self.path, self.headers["X-Key"]))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.fixture
def site(tmp_path):
    files = {
        "openapi.txt": DOCUMENT,
        "paths/pets.yaml": "get: {operationId: listPets}",
        "api/v1/pets.json": '{"under": "base path"}',
        "pets.json": '{"under": "root"}',
    }
    for name, text in files.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_text(
            text, encoding="utf-8-sig" if name == "openapi.txt" else "utf-8"
        )
    (tmp_path / "outside.yaml").write_text("{name: a, in: query}")
    return tmp_path / "site"


def configured(site, document, base_url, more=""):
    config = site / "plugbridge.toml"
    keys = f'openapi = "{document}"\nbase_url = "{base_url}"\ninclude = ["*"]\nheaders.X-Key = "key-1234"'
    config.write_text(f"[plugins.pet-shop]\n{keys}\n{more}")
    return config


def test_the_list_has_what_is_served_and_why_the_rest_is_not(site):
    done = plugbridge("list", "--json", configured(site, "openapi.txt", "http://127.0.0.1:1"))
    listing = json.loads(done.stdout)
    short, long = sorted(each["name"] for each in listing["tools"])
    assert (short, len(long)) == ("pet-shop__list_pets", 64)
    [broken] = listing["left_out"]
    assert broken["name"] == "broken" and "outside the document's folder" in broken["reason"]


@pytest.mark.parametrize(("base", "under"), [("", "base path"), ("/.", "root")])
def test_a_sandbox_needs_no_grant_for_a_documents_files(site, base, under):
    needs("bwrap")
    with serving(site) as (url, _):
        config = configured(site, "openapi.txt", url + base, "sandbox = true")
        done = plugbridge("call", "pet-shop__list_pets", cwd=config.parent)
    assert under in done.stdout, done.stderr


@pytest.mark.parametrize("is_the_services", [True, False])
def test_headers_go_with_a_document_only_to_the_services_origin(site, is_the_services):
    needs("bwrap")
    with serving(site) as (url, seen), serving(site) as (other, seen_by_other):
        config = configured(
            site, f"{url if is_the_services else other}/openapi.txt?v=1", url, "sandbox = true"
        )
        done = plugbridge("call", "pet-shop__list_pets", cwd=config.parent)
    assert "base path" in done.stdout, done.stderr
    fetched, key = (seen, "key-1234") if is_the_services else (seen_by_other, None)
    assert fetched[:2] == [("/openapi.txt?v=1", key), ("/paths/pets.yaml", key)]


def test_a_web_page_in_place_of_the_document_is_named(site):
    with serving(site) as (url, _):
        done = plugbridge("list", configured(site, f"{url}/paths", url))
    assert done.returncode and "is a web page" in done.stdout + done.stderr


def test_references_are_relative_to_where_a_redirect_ends(site):
    (site / "paths/pets.yaml").write_text("$ref: old.yaml")
    (site / "v2").mkdir()
    (site / "v2/new.yaml").write_text("$ref: beside.yaml")
    (site / "v2/beside.yaml").write_text("get: {operationId: moved}")
    with serving(site) as (url, _):
        done = plugbridge("list", "--json", configured(site, f"{url}/docs/latest", url))
    assert "pet-shop__moved" in [each["name"] for each in json.loads(done.stdout)["tools"]]


def test_watching_follows_a_document_and_the_files_beside_it(site, serve):
    with serving(site) as (url, _):
        bridge = serve(configured(site, "openapi.txt", url).read_text(), flags=["--watch"], folder=site)
        client = bridge.client()
        assert client.call("pet-shop__list_pets").value()["status"] == 200
        (site / "paths/pets.yaml").write_text("get: {operationId: renamed}")
        bridge.line_with("INFO reloaded")
        assert client.call("pet-shop__renamed").value()["status"] == 200
        (site / "new.yaml").write_text("get: {operationId: added}")
        (site / "openapi.txt").write_text(DOCUMENT.replace("paths/pets.yaml", "new.yaml"))
        bridge.line_with("INFO reloaded", count=2)
        assert client.call("pet-shop__added").value()["status"] == 200
