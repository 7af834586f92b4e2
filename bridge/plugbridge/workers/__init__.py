"""Processes that do the checks whose cost a caller controls."""
