"""The page's MCP SDK server and its plugin give the same answers."""

import subprocess
import sys

from harness import LEGACY, ROOT
from harness.bridge import COMMAND
from harness.docs import blocks
from harness.programs import Program
from harness.rpc import StdioClient


def answers(command, prefix, root):
    with Program(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        client = StdioClient(server.process, LEGACY, None).open()
        order = client.call(f"{prefix}total", items=["tea", "cake"])
        refusal = client.call(f"{prefix}total", items=["soup"]).result()
        prompt = client.request("prompts/get", {"name": f"{prefix}recommend", "arguments": {"mood": "cold"}})
        found = {
            "description": client.tools()[f"{prefix}total"]["description"],
            "total": order.value(),
            "progress": [(each["progress"], each["total"]) for each in order.progress()][-1],
            "refused": refusal["isError"] and "We have no soup." in refusal["content"][0]["text"],
            "price": client.read(f"{root}prices/tea").result()["contents"][0]["text"],
            "prompt": prompt.result()["messages"][0]["content"]["text"],
        }
        client.close()
    return found


def test_both_servers_answer_alike(tmp_path):
    with_sdk, _, with_kit = blocks(ROOT / "docs/authors/from-fastmcp.md", "python")
    (tmp_path / "server.py").write_text(with_sdk)
    (tmp_path / "shop.py").write_text(with_kit)
    expected = {
        "description": "Add up an order.",
        "total": {"total": 8},
        "progress": (2, 2),
        "refused": True,
        "price": "tea costs 3",
        "prompt": "Suggest something for a cold guest.",
    }
    assert answers([sys.executable, tmp_path / "server.py"], "", "shop://") == expected
    command = [*COMMAND, "serve", tmp_path / "shop.py"]
    assert answers(command, "shop__", "plugbridge://plugins/shop/") == expected
