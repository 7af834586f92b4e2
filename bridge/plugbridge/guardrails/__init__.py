"""Finds what should not pass, in text, values and streams. layers/guardrails.py acts on it."""
