"""Reads what a plugin describes, and writes the requests for it."""

import os

from plugbridge import jsontext
from plugbridge.calls import Call
from plugbridge.offers import ArgumentOffer, Offer, PromptOffer, ResourceOffer, ToolOffer
from plugbridge_proto.v1 import plugin_pb2 as pb

# What a gRPC server accepts unless told otherwise.
DEFAULT_MAX_REQUEST_BYTES = 4 * 1024 * 1024


def read_offer(
    response: pb.DescribeResponse, previous: tuple[pb.DescribeResponse, Offer] | None = None
) -> Offer:
    """A tool that is as it was in the `previous` response is not read again."""
    known: dict[bytes, ToolOffer] = {}
    if previous:
        known = dict(zip(map(pb.Tool.SerializeToString, previous[0].tools), previous[1].tools, strict=True))
    return Offer(
        name=response.name,
        version=response.version,
        tools=tuple(known.get(tool.SerializeToString()) or _tool(tool) for tool in response.tools),
        resources=tuple(_resource(resource) for resource in response.resources),
        prompts=tuple(_prompt(prompt) for prompt in response.prompts),
        instructions=response.instructions,
        completions=response.completions,
        max_request_bytes=response.max_request_bytes or DEFAULT_MAX_REQUEST_BYTES,
        max_concurrency=response.max_concurrency or None,
    )


def _tool(tool: pb.Tool) -> ToolOffer:
    timeout = tool.timeout.ToNanoseconds() / 1e9
    return ToolOffer(
        name=tool.name,
        title=tool.title,
        description=tool.description,
        input_schema_json=tool.input_schema_json,
        output_schema_json=tool.output_schema_json,
        streaming=tool.streaming,
        timeout=timeout if timeout > 0 else None,
        hints={field.name: value for field, value in tool.hints.ListFields()},
        meta_json=tool.meta_json,
        rate_limit=(tool.rate_limit.per_tenant, tool.rate_limit.per_user),
    )


def _resource(resource: pb.Resource) -> ResourceOffer:
    return ResourceOffer(
        uri=resource.uri,
        name=resource.name,
        title=resource.title,
        description=resource.description,
        mime_type=resource.mime_type,
        meta_json=resource.meta_json,
        cache_ttl=max(resource.cache_ttl.ToNanoseconds() / 1e9, 0),
    )


def _prompt(prompt: pb.Prompt) -> PromptOffer:
    arguments = (
        ArgumentOffer(name=a.name, description=a.description, required=a.required) for a in prompt.arguments
    )
    return PromptOffer(
        name=prompt.name, title=prompt.title, description=prompt.description, arguments=tuple(arguments)
    )


def write_request(call: Call) -> pb.InvokeRequest:
    """The request for one attempt at `call`."""
    caller, target = call.caller, call.target
    request = pb.InvokeRequest(
        call_id=os.urandom(16).hex(),
        caller=pb.Caller(
            tenant_id=caller.tenant,
            user_id=caller.user,
            scopes=caller.scopes,
            session_id=caller.session_id,
            correlation_id=caller.correlation_id,
            client_capabilities_json=jsontext.dumps(caller.capabilities),
        ),
    )
    if target.kind == "tool":
        request.tool.name = target.own_name
        request.tool.arguments_json = jsontext.dumps(call.arguments)
    elif target.kind == "resource":
        request.resource.CopyFrom(
            pb.ResourceRead(uri=target.own_name, variables=jsontext.parsed(call.arguments))
        )
    elif target.kind == "prompt":
        request.prompt.CopyFrom(pb.PromptGet(name=target.own_name, arguments=jsontext.parsed(call.arguments)))
    else:
        request.completion.CopyFrom(pb.CompletionQuery(**jsontext.parsed(call.arguments)))
    if resume := call.resume:
        responses = {key: jsontext.dumps(response) for key, response in resume.responses.items()}
        request.resume.CopyFrom(pb.Resume(responses_json=responses, state=resume.state))
    if call.llm:
        request.llm.CopyFrom(pb.LlmAccess(**call.llm._asdict()))
    return request
