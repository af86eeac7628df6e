"""Tells listeners whenever an environment variable is read."""

import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .project import is_ours, module_of

# Gets the name, and the value if there is one. It may return a value to give in its place.
Listener = Callable[[str, "str | None"], "str | None"]

_listeners: list[Listener] = []
_lookup, _iterate = type(os.environ).__getitem__, type(os.environ).__iter__
# The function that has last gone through all variables.
_scanner: CodeType | None = None


def on_reading(listener: Listener) -> None:
    _listeners.append(listener)
    type(os.environ).__getitem__ = _read  # type: ignore[method-assign]
    type(os.environ).__iter__ = _scan  # type: ignore[method-assign]


def is_in_passing(name: str, frame: FrameType) -> bool:
    """Whether an installed library reads it only as one of all variables, in search of its own settings."""
    code = frame.f_code
    return code is _scanner and "site-packages" in code.co_filename and name not in code.co_consts


def _scan(environ: Any) -> Any:
    global _scanner
    _scanner = frame.f_code if (frame := reading_frame()) else None
    return _iterate(environ)


def _read(environ: Any, name: Any) -> Any:
    try:
        value = _lookup(environ, name)
    except KeyError:
        value = None
    for listener in _listeners:
        value = listener(name, value) or value
    if value is None:
        raise KeyError(name)
    return value


def reading_frame(through: tuple[str, ...] = ()) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and (is_ours(frame) or module_of(frame) in ("os", "collections.abc", *through)):
        frame = frame.f_back
    return frame


def current_value(name: str) -> str | None:
    """Reads a variable without telling the listeners."""
    try:
        return _lookup(os.environ, name)
    except KeyError:
        return None
