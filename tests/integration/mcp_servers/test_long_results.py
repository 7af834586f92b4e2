"""The operator's `background` and `preview`, on an MCP server that knows of neither."""

import sys
from pathlib import Path

from harness import WAIT
from harness.mcp_servers import mcp_plugin

SMALL = [sys.executable, str(Path(__file__).with_name("small_server.py"))]


def test_a_task_may_give_a_result_that_comes_twice_and_is_over_64_mib_in_all(serve):
    settings = 'tools.export = { background = true, preview = "20KB" }\n[tasks]\nwait = "1ms"'
    bridge = serve(mcp_plugin("small", SMALL, settings))
    bridge.line_with("plugin small is ready")
    client = bridge.client()
    task = client.call("small__export", size=35_000_000).value()
    handle = client.call("plugbridge__get_task", task_id=task["task_id"], wait_seconds=WAIT).value()
    assert handle["size"] > 35_000_000
    assert "(35,000,000 characters in all)" in handle["preview"]
