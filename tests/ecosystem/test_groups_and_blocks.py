"""A team's member, with a real JWT and the official client, from their first call until they are blocked."""

import pytest
from mcp import Client, MCPError
from mcp.client.oauth import BearerAuth

from harness import WAIT
from harness.bridge import plugbridge, plugin
from harness.issuer import Issuer
from harness.programs import eventually

CONFIG = f"""
name_claim = "name"
groups_claim = "realm_access.roles"
{plugin("good")}
[history]
[toolsets.care]
include = ["good__whoami"]
groups = ["Customer Care, EU"]
"""


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_member_gets_their_teams_tools_until_they_are_blocked(serve, mode):
    with Issuer() as issuer:
        bridge = serve(issuer.config + CONFIG)
        secret = issuer.sign(name="Grace Hopper", realm_access={"roles": ["Customer Care, EU"]})
        async with Client(
            bridge.url, auth=BearerAuth(secret), mode=mode, read_timeout_seconds=WAIT
        ) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["good__whoami"]
            assert (await client.call_tool("good__whoami")).structured_content["user_id"] == "grace"
            bridge.reload('[auth]\nblocked_users = ["Grace"]\n' + issuer.config + CONFIG)
            with pytest.raises(MCPError):
                await client.call_tool("good__whoami")
    bridge.line_with("this user is blocked")
    eventually(lambda: "grace (Grace Hopper)" in plugbridge("history", bridge.config).stdout)
