"""Icons, annotations and `_meta` that the bridge must not pass on as they are."""

from plugbridge_kit import Annotations, Icon, Link, Plugin, Result, Text

plugin = Plugin("shown")
plugin.add_tool("scripted", lambda: None, icons=[Icon("javascript:alert(1)")])
plugin.add_tool("urgent", lambda: Text("a", annotations=Annotations(priority=2)))
plugin.add_tool("undated", lambda: Text("a", annotations=Annotations(last_modified="2030-13-45T00:00:00Z")))
plugin.add_tool("forged", lambda: Result("a", meta={"plugbridge/error": {}, "mine": 1}))
plugin.add_tool("bulky", lambda: Result("a", meta={"padding": "x" * 20_000}))


@plugin.tool
def leaky():
    blocks = [Text("a", meta={"key": "s3cret"}), Link("x", description="s3cret")]
    return Result(content=blocks, meta={"key": "s3cret"})


@plugin.tool
def streamed():
    yield "a"
    yield Result(meta={"mine": 1})


@plugin.resource("pages/{+rest}", listed=False)
def any_page(rest: str):
    return "unlisted"


@plugin.resource("pages/{number}{?tag*}")
def page(number: int, tag: tuple[int, ...] = ()):
    return {"number": number, "tag": tag}


if __name__ == "__main__":
    plugin.run()
