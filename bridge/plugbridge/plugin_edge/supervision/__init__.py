"""Keeps a plugin's replicas running, and hands calls to them."""
