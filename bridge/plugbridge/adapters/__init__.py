"""Ordinary plugins, on the kit's public names, that put other kinds of server behind the bridge."""
