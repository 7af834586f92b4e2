"""When to read the configuration again, and which plugins an edit has touched."""
