"""Keeps the check of a costly value from blocking the other calls of the plugin."""
