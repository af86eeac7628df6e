"""Tells listeners whenever an environment variable is read."""

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .project import is_ours, module_of

# Gets the name, and the value if there is one. It may return a value to give in its place.
Listener = Callable[[str, "str | None"], "str | None"]

_listeners: list[Listener] = []
_lookup = type(os.environ).__getitem__


def on_reading(listener: Listener) -> None:
    _listeners.append(listener)
    type(os.environ).__getitem__ = _read  # type: ignore[method-assign]


def _read(environ: Any, name: Any) -> Any:
    try:
        value = _lookup(environ, name)
    except KeyError:
        for listener in _listeners:
            listener(name, None)
        raise
    for listener in _listeners:
        value = listener(name, value) or value
    return value


def reading_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and (is_ours(frame) or module_of(frame) in ("os", "collections.abc")):
        frame = frame.f_back
    return frame
