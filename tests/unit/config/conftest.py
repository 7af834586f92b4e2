"""Holds `validate` to `serve`, on every configuration that a test here loads, good or bad."""

import contextlib
import io

import pytest

from harness import documented_configs
from plugbridge.cli.validate import validate
from plugbridge.config import ConfigError, load
from plugbridge.config.entry import LackError
from plugbridge_kit._common.logfmt import one_line


def verdict_on(sources):
    """Whether `validate` says that `serve` would refuse them, and its errors."""
    errors = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
        try:
            validate(sources)
        except SystemExit as exit:
            return exit.code == 2, errors.getvalue()
        except ConfigError as error:
            return True, str(error)
    return False, errors.getvalue()


def load_and_compare(sources, **options):
    if any(options.values()) or "with_lock" in options:
        return load(sources, **options)
    is_refused, errors = verdict_on(sources)
    try:
        config = load(sources)
    except ConfigError as error:
        if isinstance(error, LackError):
            assert not is_refused or "no plugin is enabled" in errors
        else:
            assert is_refused
            assert one_line(str(error)) in errors
        raise
    assert is_refused == (not config.plugins), errors
    return config


@pytest.fixture(autouse=True)
def validate_agrees(request, monkeypatch):
    for module in (request.module, documented_configs):
        if getattr(module, "load", None) is load:
            monkeypatch.setattr(module, "load", load_and_compare)
