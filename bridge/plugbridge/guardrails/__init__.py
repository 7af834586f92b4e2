"""Finds what should not pass, in text, values and streams. The layer that acts on it is layers/guard.py."""
