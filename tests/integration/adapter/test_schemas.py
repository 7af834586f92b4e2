"""Arguments that are valid for a message parse as it, and fit its schemas."""

import asyncio

from google.protobuf import json_format, message_factory

from harness.instances import instances
from plugbridge.adapters.grpc.descriptors import Descriptors
from plugbridge.adapters.grpc.kinds import TextFields
from plugbridge.adapters.grpc.requests import Parser
from plugbridge.adapters.grpc.responses import Printer
from plugbridge.adapters.grpc.schemas import Style, request_schema, response_schema
from plugbridge.schemas import Validator


def test_valid_arguments_parse_and_their_echo_fits_the_output_schema(descriptor_set):
    descriptors = Descriptors.from_file(str(descriptor_set))
    order = descriptors.service("shop.v1.Shop").methods_by_name["Echo"].input_type
    text = TextFields()
    parser, printer, style = Parser(descriptors, text), Printer(descriptors, text), Style({}, text)
    published, output = Validator(request_schema(order, style)), Validator(response_schema(order, style))

    async def run():
        seen = set()
        for arguments in instances(order, count=1000, seed=1):
            assert published.problems(arguments) == []
            data = (await parser.parse(arguments, order)).SerializeToString()
            shown = await printer.show(data, order)
            assert output.problems(shown) == []
            kind = message_factory.GetMessageClass(order)
            message = kind.FromString(data)
            # Masks differ on purpose, and the library's printer refuses some.
            if "'mask'" not in str(arguments):
                assert shown == json_format.MessageToDict(
                    message, True, True, descriptor_pool=order.file.pool
                )
            seen |= {field.name for field, _ in message.ListFields()}
        return seen

    assert asyncio.run(run()) == set(order.fields_by_name), "every field was tried"


def test_published_schemas_have_no_list_of_types_and_no_array_without_items(descriptor_set):
    order = Descriptors.from_file(str(descriptor_set)).service("shop.v1.Shop").methods[0].input_type

    def objects(value):
        if isinstance(value, dict):
            yield value
            value = list(value.values())
        if isinstance(value, list):
            for each in value:
                yield from objects(each)

    style = Style({}, TextFields())
    parts = list(objects([request_schema(order, style), response_schema(order, style)]))
    assert not [part for part in parts if isinstance(part.get("type"), list)]
    assert {"items" in part for part in parts if part.get("type") == "array"} == {True}
