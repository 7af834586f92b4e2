"""The gRPC side: launching plugins, reaching them, and turning their answers into the bridge's types."""

import os

# gRPC's core logs a line for every connection that a plugin closes. It reads this when it starts.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
