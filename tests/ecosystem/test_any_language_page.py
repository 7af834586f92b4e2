"""The exchanges and the snippet in docs/authors/any-language.md are real."""

import json
import sys

from harness import ROOT
from harness.bridge import is_gone, plugbridge, shell
from harness.docs import blocks, commands
from harness.programs import Program, eventually, free_port, needs

PAGE = ROOT / "docs/authors/any-language.md"


def documents(text):
    while text := text.strip():
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:]


def test_the_grpcurl_exchanges(tmp_path):
    grpcurl, address = needs("grpcurl"), f"127.0.0.1:{free_port()}"
    plugbridge("new", tmp_path, "--lang", "python")
    define, exchanges = blocks(PAGE, "sh")[0].splitlines()[-1], commands(PAGE)
    define = define.replace("grpcurl", grpcurl).replace("127.0.0.1:50051", address)
    assert exchanges
    with Program([sys.executable, tmp_path / "plugin.py"], {"PLUGBRIDGE_ADDRESS": address}) as plugin:
        plugin.line_with("serving")
        for command, shown in exchanges:
            printed = list(documents(shell(f"{define}; {command}", ROOT)))
            assert printed == list(documents(shown)) if shown else printed[0]["tools"]


def test_the_child_process_stops_with_its_call(serve, tmp_path):
    (tmp_path / "child.py").write_text(blocks(PAGE, "python")[0])
    bridge = serve('[plugins.child]\npython = "child.py"', "stdio", folder=tmp_path)
    call = bridge.client().call("child__nap", seconds=300)
    (child,) = eventually(lambda: [each for each in bridge.descendants() if each.name() == "sleep"])
    call.cancel()
    eventually(lambda: is_gone(child))
