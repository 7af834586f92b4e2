"""The plugin's log: to stderr, one line of key=value pairs for each record."""

import logging
import os
import time

from ._logfmt import fields

_logger = logging.getLogger("plugbridge_kit")


class Logger:
    """Logs a message with fields, as in `logger.info("searching", keyword=keyword)`."""

    def __init__(self, **bound: object) -> None:
        self._bound = bound

    def debug(self, message: str, /, **values: object) -> None:
        self._log(logging.DEBUG, message, values)

    def info(self, message: str, /, **values: object) -> None:
        self._log(logging.INFO, message, values)

    def warning(self, message: str, /, **values: object) -> None:
        self._log(logging.WARNING, message, values)

    def error(self, message: str, /, **values: object) -> None:
        self._log(logging.ERROR, message, values)

    def exception(self, message: str, /, **values: object) -> None:
        """Log an error with the traceback of the exception being handled."""
        self._log(logging.ERROR, message, values, exc_info=True)

    def _log(self, level: int, message: str, values: dict[str, object], exc_info: bool = False) -> None:
        if _logger.isEnabledFor(level):
            line = f"{fields(msg=message)} {fields(**{**self._bound, **values})}".rstrip()
            _logger.log(level, line, exc_info=exc_info, extra={"is_logfmt": True})


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        if not hasattr(record, "is_logfmt"):
            message = fields(msg=message, logger=record.name)
        if record.exc_info:
            message += " " + fields(traceback=self.formatException(record.exc_info))
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        return f"time={second}.{int(record.msecs):03}Z level={record.levelname} {message}"


def log_to_stderr() -> None:
    """Set up the kit's logger and the root logger, leaving alone what the author has set up."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    if _logger.level == logging.NOTSET:
        level = os.environ.get("PLUGBRIDGE_LOG_LEVEL", "").upper()
        _logger.setLevel(logging.getLevelNamesMapping().get(level, logging.INFO))
    if not _logger.handlers:
        _logger.addHandler(handler)
        _logger.propagate = False
    logging.basicConfig(handlers=[handler])
