"""Arguments that are made from a schema alone parse as its message."""

import asyncio

import pytest
from google.protobuf import message_factory

from harness.instances import instances
from plugbridge.adapter.descriptors import Descriptors
from plugbridge.adapter.messages import Codec
from plugbridge.adapter.methods import _snake_case
from plugbridge.adapter.schemas import request_schema, response_schema
from plugbridge.schemas import Validator


def test_valid_arguments_parse_and_their_echo_fits_the_output_schema(descriptor_set):
    descriptors = Descriptors.from_file(str(descriptor_set))
    order = descriptors.service("shop.v1.Shop").methods_by_name["Echo"].input_type
    codec, output = Codec(descriptors), Validator(response_schema(order, {}))

    async def run():
        seen = set()
        for arguments in instances(request_schema(order, {}), count=1000, seed=1):
            data = (await codec.parse(arguments, order)).SerializeToString()
            shown = await codec.show(data, order)
            assert output.problems(shown) == []
            kind = message_factory.GetMessageClass(order)
            seen |= {field.name for field, _ in kind.FromString(data).ListFields()}
        return seen

    assert asyncio.run(run()) == set(order.fields_by_name), "every field was tried"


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
