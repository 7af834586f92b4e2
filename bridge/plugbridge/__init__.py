"""The bridge. Its interface is the `plugbridge` command; nothing in this package is a Python API."""
