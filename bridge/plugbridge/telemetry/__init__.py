"""The log, traces, and the record of each call."""
