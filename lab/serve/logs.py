"""A serving process's log lines, with the saga and trace that each is about."""

import json
import logging
from datetime import UTC, datetime

from ...shared.values import printable

_ABOUT = ("saga_id", "trace_id")


def set_up_logging(process: str, log_format: str, *, is_one_of_several: bool = False) -> None:
    """Only the first call in a process has an effect.

    Other loggers keep their levels. At INFO, HTTP clients log whole URLs, with any secret in them.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(formatter_for(process, log_format, is_one_of_several))
    logging.basicConfig(handlers=[handler])
    own = logging.getLogger("sagalab")
    own.setLevel(own.level or logging.INFO)


def formatter_for(process: str, log_format: str, is_named: bool = False) -> logging.Formatter:
    if log_format == "json":
        return _Json(process)
    prefix = f"{process} | " if is_named else ""
    return _Text(f"{prefix}%(asctime)s %(levelname)s %(message)s")


def _about(record: logging.LogRecord) -> dict[str, str]:
    return {key: value for key in _ABOUT if (value := getattr(record, key, None))}


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = (f"{key}={value}" for key, value in _about(record).items())
        return printable(" ".join([super().formatMessage(record), *ids]))


class _Json(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": self._process,
            "logger": record.name,
            "message": record.getMessage(),
            **_about(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)
