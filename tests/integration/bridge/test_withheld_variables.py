"""A plugin needs a variable that the shell exports, and the bridge does not pass on."""

import json

from harness.bridge import plugbridge

SHELL = {"SHOP_REGION": "far-north", "SHOP_OWNER": "somebody", "SHOP_UNNAMED": "unused"}
AT_LAUNCH = ["sh", "-uc", 'echo "$SHOP_REGION"']
IN_CALLS = '''
import os
from plugbridge_kit import Plugin, ToolError

plugin = Plugin("shop")

@plugin.tool
def crash() -> str:
    """Reads a variable."""
    return os.environ["SHOP_REGION"]

@plugin.tool
def complain() -> str:
    """Says what it lacks."""
    raise ToolError("Set SHOP_OWNER and SHOP_ABSENT.")

plugin.run()
'''


def test_a_failed_start_has_the_hint_in_list_and_in_check(tmp_path):
    (tmp_path / "plugbridge.toml").write_text(f"[plugins.shop]\ncommand = {json.dumps(AT_LAUNCH)}")
    for arguments in ["list"], ["check", "--transport", "unix", "--", *AT_LAUNCH]:
        done = plugbridge(*arguments, env=SHELL, cwd=tmp_path)
        assert done.returncode == 1
        assert 'pass_env = ["SHOP_REGION"]' in done.stdout
        assert "far-north" not in done.stdout + done.stderr


def test_a_failed_call_has_the_hint_once_and_only_in_the_log(serve, tmp_path):
    (tmp_path / "shop.py").write_text(IN_CALLS)
    bridge = serve(f'[plugins.shop]\npython = "{tmp_path}/shop.py"', "stdio", SHELL)
    client = bridge.client()
    for tool in ("crash", "crash", "complain"):
        assert "pass_env" not in str(client.call(f"shop__{tool}").error())
    for name in ("SHOP_REGION", "SHOP_OWNER"):
        bridge.line_with("WARNING plugin shop names", name)
    hints = "\n".join(bridge.lines_with("pass_env"))
    assert hints.count('"SHOP_REGION"') == 1
    assert not any(word in hints for word in ("SHOP_ABSENT", "SHOP_UNNAMED", *SHELL.values()))
