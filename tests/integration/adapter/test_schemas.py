"""Arguments that are made from a schema alone parse as its message."""

import asyncio

from google.protobuf import message_factory

from harness.instances import instances
from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.grpc.messages import Codec
from plugbridge.adapters.grpc.schemas import request_schema, response_schema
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
