"""The Python environment of a package: its lock, what is installed for it, and how."""
