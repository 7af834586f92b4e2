"""What a plugin can say about a call that it did not make, and a tool that it cannot serve."""

import pytest

from plugbridge_kit import Plugin, ToolError
from plugbridge_kit.testing import Harness

pytestmark = pytest.mark.anyio


async def test_an_error_says_whether_the_call_may_have_run():
    plugin = Plugin("p")

    @plugin.tool
    async def fail(sent: bool) -> None:
        raise ToolError("Down.") if sent else ToolError("Down.", may_have_run=False)

    async with Harness(plugin) as harness:
        for arguments, expected in (({"sent": True}, True), ({"sent": False}, False), ({"snet": 1}, False)):
            with pytest.raises(ToolError) as caught:
                await harness.call("fail", arguments)
            assert caught.value.may_have_run is expected


async def test_a_tool_that_is_left_out_has_its_reason_and_holds_its_name():
    plugin = Plugin("p")
    plugin.leave_out_tool("upload", "its body is \ud800")
    with pytest.raises(TypeError, match='tool "upload" is left out: its body is \ufffd'):
        async with Harness(plugin):
            pass
    with pytest.raises(ValueError, match="defined twice"):
        plugin.add_tool("upload", lambda: "done")
    plugin.remove_tool("upload")
    plugin.add_tool("upload", lambda: "done")
    with pytest.raises(TypeError, match="the reason"):
        plugin.leave_out_tool("other", "")
