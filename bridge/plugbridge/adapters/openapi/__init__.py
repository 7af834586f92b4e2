"""The plugin behind `openapi =`. It serves a REST service's operations as tools."""
