"""Packages: their format, the store on this machine, and how one becomes a plugin that can run."""
