"""The tools, resources and prompts that the official conformance suite calls by name, on the public kit."""

import asyncio
import itertools
import struct
import zlib

from plugbridge_kit import Audio, Context, File, Image, Plugin, ToolError

plugin = Plugin("conformance")
numbers = itertools.count()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


PIXEL = b"\x89PNG\r\n\x1a\n" + b"".join(
    [
        png_chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)),
        png_chunk(b"IDAT", zlib.compress(b"\0\xff\0\0")),
        png_chunk(b"IEND", b""),
    ]
)
SILENCE = struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", 36, b"WAVEfmt ", 16, 1, 1, 8000, 8000, 1, 8, b"data", 0)


def tool(function):
    return plugin.tool(description="For the conformance suite.")(function)


def constant(name, result):
    plugin.add_tool(name, lambda: result, description="Always gives the same.")


def form(message, **fields):
    fields = {name: {"type": each} if isinstance(each, str) else each for name, each in fields.items()}
    required = [name for name, field in fields.items() if "default" not in field]
    schema = {"type": "object", "properties": fields, "required": required}
    return "elicitation/create", {"message": message, "requestedSchema": schema}


def sampling(text):
    turn = {"role": "user", "content": {"type": "text", "text": text}}
    return "sampling/createMessage", {"messages": [turn], "maxTokens": 100}


def asker(name, *rounds, ending="Done:", sealed=True):
    async def ask(ctx: Context):
        return f"{ending} {[await ctx.ask(questions, sealed=sealed) for questions in rounds]}"

    plugin.add_tool(name, ask, description="Asks the client.")


def choices(*values):
    return [{"const": value, "title": value.title()} for value in values]


NAME, ROOTS = form("What is your name?", name="string"), ("roots/list", {})

constant("test_simple_text", "This is a simple text response for testing.")
constant("test_image_content", Image(PIXEL))
constant("test_audio_content", Audio(SILENCE))
constant("test_embedded_resource", File("Embedded.", uri="test://embedded-resource"))
constant("test_multiple_content_types", ["Three kinds:", Image(PIXEL), File("{}", uri="test://mixed.json")])

asker("test_missing_capability", {"question": sampling("Anyone there?")})
asker("test_streaming_elicitation", {"user_name": NAME})
# The suite also volunteers an answer to this one, with no state.
asker("test_input_required_result_elicitation", {"user_name": NAME}, sealed=False)
asker("test_input_required_result_sampling", {"capital_question": sampling("What is the capital of France?")})
asker("test_input_required_result_list_roots", {"client_roots": ROOTS})
asker("test_input_required_result_request_state", {"confirm": form("Sure?", ok="boolean")}, ending="state-ok")
asker("test_input_required_result_tampered_state", {"confirm": form("Sure?", ok="boolean")})
asker(
    "test_input_required_result_multi_round",
    {"step1": NAME},
    {"step2": form("Which colour?", color="string")},
)
asker(
    "test_input_required_result_multiple_inputs",
    {"user_name": NAME, "greeting": sampling("Greet me."), "client_roots": ROOTS},
)
DEFAULTS = form(
    "Check these.",
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
asker("test_elicitation_sep1034_defaults", {"defaults": DEFAULTS})
OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
ENUMS = form(
    "Choose.",
    untitledSingle=OPTIONS,
    titledSingle={"type": "string", "oneOf": choices("value1", "value2")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": choices("value1", "value2")}},
)
asker("test_elicitation_sep1330_enums", {"enums": ENUMS})


@tool
async def test_input_required_result_capabilities(ctx: Context):
    possible = {"elicitation": NAME, "sampling": sampling("Hello?"), "roots": ROOTS}
    return await ctx.ask({key: each for key, each in possible.items() if key in ctx.client_capabilities})


@tool
async def test_sampling(prompt: str, ctx: Context):
    return f"LLM response: {await ctx.sample(prompt, max_tokens=100)}"


@tool
async def test_elicitation(message: str, ctx: Context):
    return f"User response: {await ctx.ask({'who': form(message, username='string', email='string')})}"


@tool
async def test_tool_with_logging(ctx: Context):
    for stage in ("execution started", "processing data", "execution completed"):
        ctx.log(f"Tool {stage}")
        await asyncio.sleep(0.05)
    return "Logged."


plugin.add_tool("test_logging_tool", test_tool_with_logging, description="Logs.")


@tool
async def test_tool_with_progress(ctx: Context):
    for done in (0, 50, 100):
        ctx.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Finished."


@tool
def test_error_handling():
    raise ToolError("This tool intentionally returns an error for testing")


@tool
def test_trigger_tool_change():
    constant(f"added_{next(numbers)}", "New.")


@tool
def test_trigger_prompt_change():
    plugin.prompt(name=f"added_{next(numbers)}")(test_simple_prompt)


@plugin.resource("test://static-text", description="Text.", mime_type="text/plain")
@plugin.resource("test://watched-resource", description="Text to subscribe to.")
def static_text():
    return "This is the content of the static text resource."


@plugin.resource("test://static-binary", description="An image.", mime_type="image/png")
def static_binary():
    return PIXEL


@plugin.resource("test://template/{id}/data", description="Data by id.")
def data(id: str):
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@plugin.prompt
def test_simple_prompt():
    """Takes nothing."""
    return "This is a simple prompt for testing."


@plugin.prompt(complete={"arg1": ["paris", "park", "party"]})
def test_prompt_with_arguments(arg1: str, arg2: str):
    """Takes two arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@plugin.prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    """Embeds a resource."""
    return [File("Embedded.", uri=resourceUri), "Use the resource above."]


@plugin.prompt
def test_prompt_with_image():
    """Shows an image."""
    return [Image(PIXEL), "Describe the image above."]


@plugin.prompt
async def test_input_required_result_prompt(ctx: Context):
    """Asks first."""
    return f"Use {await ctx.ask({'user_context': form('Which context?', context='string')})}"


if __name__ == "__main__":
    plugin.run()
