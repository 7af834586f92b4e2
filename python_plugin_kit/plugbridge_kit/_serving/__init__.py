"""Runs calls, and serves them over gRPC as a process."""
