"""Shares one audit hook among all listeners, since Python calls each hook even for `id()`."""

import sys
from collections.abc import Callable
from typing import Any

Listener = Callable[[tuple[Any, ...]], None]

COMMANDS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")

_listeners: dict[str, list[Listener]] = {}


def on_audit(listener: Listener, *events: str) -> None:
    if not _listeners:
        sys.addaudithook(_hook)
    for event in events:
        _listeners.setdefault(event, []).append(listener)


def _hook(event: str, args: tuple[Any, ...]) -> None:
    if event in _listeners:
        for listener in _listeners[event]:
            listener(args)
