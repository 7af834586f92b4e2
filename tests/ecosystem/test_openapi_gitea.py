"""A real Gitea, served from the document that it publishes. Each user has their own credential."""

import base64
import json

import httpx2
import pytest

from harness import LEGACY, MODERN, WAIT
from harness.bridge import Bridge, bearer, token
from harness.connect import connect
from harness.gitea import PASSWORD, Gitea
from harness.programs import needs

pytestmark = pytest.mark.timeout(300)

SCOPES = ["write:repository", "write:issue", "write:user"]
# Not text in any encoding, and with what could be taken for the end of a part.
ATTACHMENT = bytes(range(256)) + b"\r\n--\r\n"
FILES = {"top.txt": "At the top.\n", "notes/2024/what now? #1 é.txt": "In a subfolder: é\n"}


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with Gitea(tmp_path_factory.mktemp("gitea")) as gitea:
        yield gitea


@pytest.fixture(scope="module", params=["plain", "sandboxed"])
def forge(request, gitea, tmp_path_factory):
    """The bridge, with both users connected."""
    if request.param == "sandboxed":
        needs("bwrap")
    folder = tmp_path_factory.mktemp(request.param)
    config = f"""
        [credentials.forge]
        help = "Make a token under Settings, Applications."

        [plugins.gitea]
        openapi = "{gitea.url}/swagger.v1.json"
        base_url = "{gitea.url}/api/v1"
        include = ["createCurrentUserRepo", "tag:issue", "* /repos/*/contents/*", "repoGetRawFile"]
        headers = {{ Authorization = "token ${{credential:forge}}" }}
        sandbox = {json.dumps(request.param == "sandboxed")}
    """
    env = {"XDG_CACHE_HOME": str(folder / "cache")}
    with Bridge(folder, config + token("ada") + token("bob") + token("eve"), env=env) as bridge:
        for user in ("ada", "bob"):
            made = gitea.api(user, "POST", f"/users/{user}/tokens", name=request.param, scopes=SCOPES)
            connect(bridge, "forge", user, key=made["sha1"])
        yield bridge


def create_repository(forge, client, name):
    name = f"{name}-{forge.folder.name}"
    created = client.call("gitea__create_current_user_repo", name=name, private=True, auto_init=True).value()[
        "body"
    ]
    return {"owner": created["owner"]["login"], "repo": created["name"]}


@pytest.mark.parametrize(("user", "era"), [("ada", LEGACY), ("bob", MODERN)])
def test_a_user_does_a_days_work_as_themselves(gitea, forge, user, era):
    client = forge.client(era, bearer(user))
    where = create_repository(forge, client, "work")
    assert where["owner"] == user

    for title in ("One", "Two", "Three"):
        issue = client.call("gitea__issue_create_issue", **where, title=title, body="A & b").value()["body"]
        assert (issue["title"], issue["body"], issue["user"]["login"]) == (title, "A & b", user)

    attached = client.call(
        "gitea__issue_create_issue_attachment",
        **where,
        index=issue["number"],
        name="a b.zip",
        attachment={"filename": "bytes.zip", "base64": base64.b64encode(ATTACHMENT).decode()},
    ).value()["body"]
    stored = httpx2.get(
        attached["browser_download_url"], auth=(user, PASSWORD), trust_env=False, timeout=WAIT
    )
    assert (attached["name"], stored.content) == ("a b.zip", ATTACHMENT)

    pages = [client.call("gitea__issue_list_issues", **where, limit=2, page=page) for page in (1, 2)]
    assert sorted(each["title"] for page in pages for each in page.value()["body"]) == [
        "One",
        "Three",
        "Two",
    ]
    # Gitea names the next page only in a header.
    first, last = (page.value()["headers"]["link"] for page in pages)
    assert 'page=2>; rel="next"' in first
    assert 'rel="next"' not in last

    for path, text in FILES.items():
        content = base64.b64encode(text.encode()).decode()
        client.call("gitea__repo_create_file", **where, filepath=path, content=content).value()
        described = client.call("gitea__repo_get_contents", **where, filepath=path).value()["body"]
        assert (described["path"], described["content"]) == (path, content)
        assert client.call("gitea__repo_get_raw_file", **where, filepath=path).value()["body"] == text


def test_neither_user_sees_the_others_private_repository(forge):
    ada, bob = forge.client(MODERN, bearer("ada")), forge.client(LEGACY, bearer("bob"))
    for owner, other in ((ada, bob), (bob, ada)):
        where = create_repository(forge, owner, "diary")
        assert (
            "diary" in owner.call("gitea__repo_get_raw_file", **where, filepath="README.md").value()["body"]
        )
        assert (
            other.call("gitea__repo_get_raw_file", **where, filepath="README.md").error()["code"]
            == "not_found"
        )
        assert other.call("gitea__issue_create_issue", **where, title="Hello").error()["code"] == "not_found"


def test_a_user_with_no_credential_is_asked_to_connect(forge):
    error = forge.client(MODERN, bearer("eve")).call("gitea__create_current_user_repo", name="mine").error()
    assert (error["code"], error["may_have_run"]) == ("credential_required", False)
