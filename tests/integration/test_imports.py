"""What an import costs, seen in a fresh interpreter."""

import subprocess
import sys


def test_importing_the_configuration_loads_nothing_heavy():
    code = "import sys, plugbridge.config; print(*{'mcp', 'grpc', 'pydantic', 'dotenv'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
