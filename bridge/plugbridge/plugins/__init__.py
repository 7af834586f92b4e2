"""The plugins' side: launching them, reaching them, keeping them running and sharing them out."""

import os

# gRPC's core logs a line for every connection that a plugin closes. It reads this when it starts.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
