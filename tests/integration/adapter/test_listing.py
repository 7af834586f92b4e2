"""What is published for a service, and what is said when that cannot be done."""

import json
import re

import msgspec
import pytest

from harness.bridge import plugbridge
from harness.in_process import command
from harness.startup import run_at_startup


def listed(tmp_path, config, *flags):
    (tmp_path / "plugbridge.toml").write_text(config)
    return command("list", *flags, cwd=tmp_path)


def tools_of(done):
    return {tool["name"]: tool for tool in json.loads(done.stdout)["tools"]}


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_methods_become_tools_by_reflection(tmp_path, open_shop, version):
    (tmp_path / "grpc").mkdir()
    (tmp_path / "grpc/__init__.py").write_text("")
    settings = 'include = ["*", "*/Typo"]\nexclude = ["*/W*"]\nfixed.tenant = "acme"'
    config = open_shop(version=version).config(settings)
    (tmp_path / "plugbridge.toml").write_text(config)
    done = plugbridge("list", "--json", tmp_path / "plugbridge.toml")
    tools = tools_of(done)
    assert {name.removeprefix("shop__"): tool.get("annotations") for name, tool in tools.items()} == {
        "back_office_ping": None,
        "shop_ping": None,
        "double": None,
        "echo": {"readOnlyHint": True},
        "fail": None,
        "get_http_headers": {"readOnlyHint": True},
        "raw": None,
        "stall": {"idempotentHint": True},
    }
    echo = tools["shop__echo"]
    assert "outputSchema" not in echo and "$ref" not in str(echo)
    assert "tenant" not in echo["inputSchema"]["properties"] and "big_id" in echo["inputSchema"]["properties"]
    left_out = {
        each["name"].partition("/")[2]: each["reason"] for each in json.loads(done.stdout)["left_out"]
    }
    assert left_out.keys() == {"Talk", "Upload"} and "it takes a stream" in left_out["Talk"]
    assert '"*/Typo" in `include` matches no method' in done.stderr


def test_a_descriptor_set_needs_no_server_and_gives_descriptions(tmp_path, descriptor_set, open_shop):
    (shop := open_shop()).stop()
    config = shop.config(f'include = ["shop.v1.Shop/Echo"]\ndescriptor_set = "{descriptor_set}"')
    done = listed(tmp_path, config, "--json")
    echo = tools_of(done)["shop__echo"]
    described = {name: each.get("description") for name, each in echo["inputSchema"]["properties"].items()}
    assert echo["description"] == "Says the order back."
    assert (described["tenant"], described["note"]) == ("Whose order it is.", "Free text.")
    assert described["size"] == "SIZE_SMALL: Fits a pocket."
    assert "at most one" in described["card"]
    assert described["ticket"] == "For the door.\nAdmits one."
    assert described["blob"] == described["seal"] == "Encoded as base64."

    size = len(msgspec.json.encode(echo["inputSchema"]))
    assert json.loads(done.stdout)["schema_bytes"] == {"shop__echo": size}
    assert re.search(rf"^shop__echo +{size:,} ", listed(tmp_path, config).stdout, re.MULTILINE)


def test_each_failure_names_its_cause_and_spares_the_other_plugins(tmp_path, shop, open_shop, compiled):
    (tmp_path / "text.binpb").write_text('syntax = "proto3";')
    cases = {
        "mute": (open_shop(version="none"), 'include = ["*"]', "has no reflection"),
        "nothing": (shop, 'include = ["Shop/*"]', "The services: shop.v1.BackOffice, shop.v1.Shop"),
        "typo": (shop, 'include = ["*"]\nfixed.tennant = "a"', "fixed.tennant is a field of no"),
        "misfit": (shop, 'include = ["*"]\nfixed.blob = "hello world!"', "fixed.blob does not fit"),
        "never": (
            shop,
            'include = ["*"]\nfixed.placed = "2030-02-31T00:00:00Z"',
            "fixed.placed does not fit",
        ),
        "exposed": (shop, 'include = ["*"]\nexclude = ["Fail"]', '"Fail" in `exclude` matches no'),
        "words": (
            shop,
            'include = ["*"]\ntext_fields = ["*.note"]',
            "in `text_fields` matches no bytes field",
        ),
        "text": (shop, 'include = ["*"]\ndescriptor_set = "text.binpb"', "not a binary descriptor set"),
        "partial": (shop, f'include = ["*"]\ndescriptor_set = "{compiled()}"', "old.proto is imported but"),
    }
    config = "".join(service.config(settings, id) for id, (service, settings, _) in cases.items())
    config += f'[plugins.plain]\naddress = "127.0.0.1:{shop.port}"\n' + shop.config()
    done = listed(tmp_path, config, "--json")
    problems = {each["id"]: each["problem"] for each in json.loads(done.stdout)["plugins"]}
    for id, (_, _, cause) in cases.items():
        assert problems[id] and re.search(rf"^\[{id}\] .*{cause}", done.stderr, re.MULTILINE)
    assert 'write grpc = "host:port"' in problems["plain"]
    assert (problems["shop"], done.returncode) == (None, 1)
    assert "Traceback" not in done.stderr


def test_the_adapter_reports_a_failure_even_if_pythons_clean_up_would_hang(tmp_path, shop):
    # gRPC's own deadlock at exit is too rare to wait for, so an exit handler stands in for it.
    hang = "import atexit, threading; atexit.register(threading.Event().wait); print('will hang')"
    path = run_at_startup(tmp_path, hang)["PYTHONPATH"]
    settings = f'include = ["Shop/*"]\nstart_timeout = "15s"\nenv.PYTHONPATH = "{path}"'
    done = listed(tmp_path, shop.config(settings), "--json")
    assert "exited with code 1" in json.loads(done.stdout)["plugins"][0]["problem"]
    assert "will hang" in done.stderr
    assert "The services: shop.v1.BackOffice, shop.v1.Shop" in done.stderr
