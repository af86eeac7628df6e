"""Logging: one line for each event, as JSON or as text, with secrets masked."""

import json
import logging
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from urllib.parse import unquote

from bot.model import UsageError
from bot.render.words import one_line
from bot.service.settings import Environment

FORMAT = "RANKSWEEP_LOG_FORMAT"
MAX_FIELD_CHARS = 8000

Fields = Mapping[str, str | int | float]
_fields: ContextVar[Fields] = ContextVar("subject")
MASK = "***"
_SHAPES = re.compile(
    "|".join(
        [
            r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(-----END [A-Z ]*PRIVATE KEY-----|\Z)",
            r"(gh[opsur]_|github_pat_)[\w.-]{8,}",
            # The App's own JWT.
            r"(?<![\w-])eyJ[\w-]++\.[\w-]++\.[\w-]*",
            r"(?i:(?<=authorization:) ?\w+ [^\s'\"]+)",
            r"(?<=://)[^/\s]+(?=@)",
            r"(?<=ranksweep-page=)[\w.]+",
        ]
    )
)
_SECRET_NAME = re.compile(r"RANKSWEEP_PRIVATE_KEY|.*(SECRET|TOKEN|PASSWORD)")
_PASSWORDS = (re.compile(r"://[^/:@]*:(.+)@"), re.compile(r"[?&]password=([^&]+)"))
# Masking shorter values would garble every line, and so reveal them.
_SHORTEST = 4

_settings: list[str] = []
# Tokens that were sent to GitHub, which promises no format for them. Only the newest are still in use.
_tokens: deque[str] = deque(maxlen=256)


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
        # Indented, so that no line of a traceback can pass for an event.
        frames = [f"    | {one_line(frame)}" for frame in str(rest.pop("traceback", "")).splitlines()]
        details = " ".join(f"{name}={value}" for name, value in rest.items())
        return "\n".join([one_line(f"{opening}  {details}".rstrip()), *frames])


def _safe(value: str | int | float) -> str | int | float:
    if not isinstance(value, str):
        return value
    # Mask first: a secret that is cut in two would no longer be recognised.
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


def hide_settings(env: Environment) -> None:
    found = {secret.strip() for name, value in env.items() for secret in _secrets(name, value)}
    _settings[:] = sorted((secret for secret in found if len(secret) >= _SHORTEST), key=len, reverse=True)


def hide_token(token: str) -> None:
    if len(token) >= _SHORTEST and token not in _tokens:
        _tokens.append(token)


def redacted(text: str) -> str:
    """Masks the secrets that this process holds, and anything that looks like one."""
    for secret in (*_tokens, *_settings):
        text = text.replace(secret, MASK)
    return _SHAPES.sub(MASK, text)


def _secrets(name: str, value: str) -> Iterator[str]:
    if _SECRET_NAME.fullmatch(name):
        # A key may be quoted in part, or with its line breaks escaped.
        yield from (line for line in value.replace("\\n", "\n").splitlines() if not line.startswith("-----"))
    for pattern in _PASSWORDS:
        if match := pattern.search(value):
            yield from (match[1], unquote(match[1]))
