"""Temporal's development server as tools, with the configuration that the docs show."""

import asyncio
import json
import re
import sys
import tomllib

import pytest
from mcp import Client, StdioServerParameters

from harness import MODERN, ROOT
from harness.bridge import plugbridge
from harness.docs import blocks
from harness.instances import instances
from harness.programs import Program, free_port, needs
from harness.rpc import HttpClient
from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.grpc.kinds import TextFields
from plugbridge.adapters.grpc.reflection import Reflection
from plugbridge.adapters.grpc.requests import Parser
from plugbridge.adapters.grpc.settings import Settings


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    port, home = free_port(), tmp_path_factory.mktemp("temporal")
    command = [
        needs("temporal"),
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with Program(command, {"HOME": str(home)}, cwd=home) as server:
        server.line_with("Server:", within=50)
        yield f"127.0.0.1:{port}"


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_client_starts_describes_and_terminates_a_workflow(address, tmp_path, mode):
    config = tmp_path / "plugbridge.toml"
    config.write_text(blocks(ROOT / "docs/operators/grpc.md", "toml")[0].replace("127.0.0.1:7233", address))
    bridge = StdioServerParameters(command=sys.executable, args=["-m", "plugbridge", "serve", str(config)])
    async with Client(bridge, mode=mode) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(f"temporal__{tool}_workflow_execution", arguments)
            return json.loads(result.content[0].text)

        async def status():
            return (await call("describe", execution=execution))["workflow_execution_info"]["status"]

        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["temporal__describe_workflow_execution"].annotations.read_only_hint
        assert "namespace" not in tools["temporal__start_workflow_execution"].input_schema["properties"]

        order = {
            "workflow_id": mode,
            "workflow_type": {"name": "Greet"},
            "task_queue": {"name": "nobody"},
            "workflow_execution_timeout": "600s",
            "input": {"payloads": [{"metadata": {"encoding": "anNvbi9wbGFpbg=="}, "data": "IkFkYSI="}]},
        }
        run_id = (await call("start", **order))["run_id"]
        execution = {"workflow_id": mode, "run_id": run_id}
        assert await status() == "WORKFLOW_EXECUTION_STATUS_RUNNING"
        twice = await call("start", **order)
        assert (twice["code"], twice["details"][0]["run_id"]) == ("already_exists", run_id)
        assert await call("terminate", workflow_execution=execution, reason="done") == {}
        assert await status() == "WORKFLOW_EXECUTION_STATUS_TERMINATED"
        assert (await call("describe", execution={"workflow_id": "none"}))["code"] == "not_found"


def test_every_method_can_be_published(address, tmp_path):
    (tmp_path / "plugbridge.toml").write_text(
        f'[plugins.t]\ngrpc = "{address}"\ninclude = ["temporal.api.*"]\noutput_schemas = true'
    )
    listing = json.loads(plugbridge("list", "--json", cwd=tmp_path).stdout)
    assert len(listing["tools"]) > 100
    assert listing["left_out"] == []


def test_search_shrinks_the_list_and_finds_the_wanted_tool(address, serve):
    bridge = serve(
        f'[plugins.t]\ngrpc = "{address}"\ninclude = ["*"]\n[toolsets.all]\ninclude = ["*"]\nsearch = true'
    )
    bridge.line_with("plugin t is ready")
    whole, client = bridge.client().tools(), HttpClient(f"{bridge.url}/all", MODERN)
    sizes = [len(json.dumps(list(each.values()), separators=",:")) for each in (whole, client.tools())]
    queries = tomllib.loads((ROOT / "tests/ecosystem/temporal_queries.toml").read_text())

    def methods(names):
        """A method that two services have is published under each one's name."""
        return [re.sub(r"^t__(\w+_service_)?", "", name) for name in names]

    assert set(queries.values()) <= set(methods(whole))
    missed = []
    for query, wanted in queries.items():
        found = client.call("plugbridge__find_tools", query=query, limit=5).value()["tools"]
        if wanted not in methods(tool["name"] for tool in found):
            missed.append(query)
    print(f"{len(whole)} tools; bytes listed: {sizes}; missed {len(missed)} of {len(queries)}: {missed}")
    assert sizes[1] <= 0.05 * sizes[0]
    assert len(missed) <= 0.15 * len(queries)


def test_valid_arguments_parse_as_each_of_its_requests(address):
    settings = Settings(
        grpc=address,
        descriptor_set=None,
        metadata={},
        include=[],
        exclude=[],
        fixed={},
        output_schemas=False,
        tls=None,
    )
    descriptors = Descriptors.from_server(Reflection(settings))
    requests = [
        method.input_type for name in descriptors.services for method in descriptors.service(name).methods
    ]

    async def run():
        text = TextFields()
        parser = Parser(descriptors, text)
        return [
            await parser.parse(arguments, request)
            for request in requests
            for arguments in instances(request, count=20, seed=1)
        ]

    assert len(asyncio.run(run())) == 20 * len(requests) > 2000
