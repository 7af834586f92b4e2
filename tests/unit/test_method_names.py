"""The names that the gRPC adapter gives to methods."""

import pytest

from plugbridge.adapters.grpc.methods import _snake_case


@pytest.mark.parametrize(
    ("method", "tool"),
    [
        ("DescribeWorkflowExecution", "describe_workflow_execution"),
        ("GetHTTPStatus", "get_http_status"),
        ("ListIDs", "list_ids"),
        ("GetV2Item", "get_v2_item"),
        ("already_snake", "already_snake"),
    ],
)
def test_names_are_in_snake_case(method, tool):
    assert _snake_case(method) == tool
