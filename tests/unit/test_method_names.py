"""The names that the adapters give to methods and operations."""

import pytest

from plugbridge.adapters.selection import snake_case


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
    assert snake_case(method) == tool
