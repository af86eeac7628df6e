"""Finds which of the project's functions have run in this process, at no cost to any call."""

import ctypes
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

# One of the ids that Python leaves to tools other than debuggers, coverage and profilers.
_TOOL = 4


class Coverage:
    """Uses `sys.monitoring` from Python 3.12 on, and before that the call counter in each code object."""

    def __init__(self) -> None:
        self._started: set[int] = set()
        self._watched: list[tuple[str, CodeType, bytes]] = []
        self._monitoring: Any = getattr(sys, "monitoring", None)
        self._counter: list[int] = []
        if not self._monitoring:
            self._counter = _find_counter()
        elif self._monitoring.get_tool(_TOOL):
            self._monitoring = None
        else:
            self._monitoring.use_tool_id(_TOOL, "ranksweep")
            self._monitoring.register_callback(_TOOL, self._monitoring.events.PY_START, self._start)

    def watch(self, path: str, module: CodeType) -> None:
        for code in nested(module):
            self._watched.append((path, code, self._calls(code)))
            if self._monitoring:
                self._monitoring.set_local_events(_TOOL, code, self._monitoring.events.PY_START)

    def ran(self) -> dict[str, frozenset[int]] | None:
        """Gives, by file, the first lines of the functions that ran; None if this Python does not tell."""
        if not (self._monitoring or self._counter):
            return None
        lines: dict[str, list[int]] = {}
        for path, code, before in self._watched:
            # The module's own code starts on line 1, as a function may.
            if code.co_name != "<module>" and (id(code) in self._started or self._calls(code) != before):
                lines.setdefault(path, []).append(code.co_firstlineno)
        return {path: frozenset(each) for path, each in lines.items()}

    def _start(self, code: CodeType, offset: int) -> object:
        self._started.add(id(code))
        return self._monitoring.DISABLE

    def _calls(self, code: CodeType) -> bytes:
        return bytes(map(_memory(code).__getitem__, self._counter)) if self._counter else b""


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _memory(code: CodeType) -> bytes:
    return ctypes.string_at(id(code), CodeType.__basicsize__)


def _find_counter() -> list[int]:
    """Finds the bytes of a code object that one call changes, its reference count aside."""
    if sys.implementation.name != "cpython":
        return []
    function = eval("lambda: None")
    before = _memory(function.__code__)
    function()
    after = _memory(function.__code__)
    return [at for at in range(object.__basicsize__, len(before)) if before[at] != after[at]]
