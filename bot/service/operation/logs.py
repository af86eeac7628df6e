"""One line for each event: JSON, or plain words on a terminal."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from bot.model import UsageError
from bot.render.words import one_line
from bot.service.operation.redaction import hide_settings, redacted
from bot.service.settings import Environment

FORMAT = "RANKSWEEP_LOG_FORMAT"
MAX_FIELD_CHARS = 8000

Fields = Mapping[str, str | int | float]
_fields: ContextVar[Fields] = ContextVar("subject")


@contextmanager
def log_fields(**fields: str | int | float) -> Iterator[None]:
    """Adds fields to what is logged in the block, and by the tasks and threads that it starts."""
    before = _fields.set({**_fields.get({}), **fields})
    try:
        yield
    finally:
        _fields.reset(before)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, str | int | float] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **_fields.get({}),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return self.line({name: _safe(value) for name, value in fields.items()})

    def line(self, fields: Fields) -> str:
        return json.dumps(fields)


class TextLines(JsonLines):
    def line(self, fields: Fields) -> str:
        rest = dict(fields)
        opening = f"{str(rest.pop('time'))[11:19]} {rest.pop('level'):<7} {rest.pop('message')}"
        # Indented, so that no line of it passes for an event.
        frames = [f"    | {one_line(frame)}" for frame in str(rest.pop("traceback", "")).splitlines()]
        details = " ".join(f"{name}={value}" for name, value in rest.items())
        return "\n".join([one_line(f"{opening}  {details}".rstrip()), *frames])


def _safe(value: str | int | float) -> str | int | float:
    if not isinstance(value, str):
        return value
    # In this order, as a secret that is cut in two is no longer recognised.
    text, half = redacted(value), MAX_FIELD_CHARS // 2
    return text if len(text) <= MAX_FIELD_CHARS else f"{text[:half]} ... {text[-half:]}"


def start_logging(env: Environment) -> None:
    formats = {"json": JsonLines, "text": TextLines}
    choice = env.get(FORMAT, "").strip().lower() or ("text" if sys.stderr.isatty() else "json")
    if choice not in formats:
        raise UsageError(f"{FORMAT} must be json or text")
    hide_settings(env)
    handler = logging.StreamHandler()
    handler.setFormatter(formats[choice]())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.getLogger("alembic").setLevel(logging.WARNING)
    logging.captureWarnings(True)
    sys.excepthook = lambda kind, error, frames: logging.critical("crashed", exc_info=(kind, error, frames))
