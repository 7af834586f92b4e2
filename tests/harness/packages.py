"""Packages that are written without `plugbridge pack`, so that a test can put anything in one."""

import hashlib
import json
import zipfile

GREETER = """
from pydantic import BaseModel
from plugbridge_kit import Context, Plugin

class Settings(BaseModel):
    greeting: str = "Hello"

plugin = Plugin("greeter", settings=Settings)

@plugin.tool(read_only=True)
def greet(ctx: Context) -> str:
    \"""Greet.\"""
    return ctx.settings.greeting

plugin.run()
"""
GREET = {
    "description": "Greet.",
    "input_schema": {"type": "object", "properties": {}, "additionalProperties": False},
    "hints": {"read_only": True},
}


def manifest(**fields):
    """By default, that of GREETER as plugin.py."""
    return {
        "format": 1,
        "name": "greeter",
        "version": "1.0.0",
        "protocol": "grpc",
        "builds": {"any": {"python": "plugin.py"}},
        "settings": {"type": "object", "properties": {"greeting": {"type": "string"}}},
        "catalog": {"tools": {"greet": GREET}},
    } | fields


def write_package(file, files=None, **fields):
    """`fields` replace those of the default manifest."""
    contents = {"plugbridge-package.json": json.dumps(manifest(**fields))} | (files or {"plugin.py": GREETER})
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in contents.items():
            # With a fixed date, the same package always has the same hash.
            archive.writestr(zipfile.ZipInfo(name, (2020, 1, 1, 0, 0, 0)), text)
    return file


def sha256_of(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def package_entry(id, file, settings=""):
    return f'[plugins.{id}]\npackage = {json.dumps(str(file))}\nsha256 = "{sha256_of(file)}"\n{settings}\n'
