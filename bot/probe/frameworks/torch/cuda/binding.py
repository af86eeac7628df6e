"""Notices a rank that works on a device which is not its own."""

import ast
import inspect
import marshal
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Any

from ....channel import Channel
from ....names import is_test_code
from ....project import is_ours
from ....protocol import Locations, Unset, WrongDevice
from ....source import syntax_of
from ....variables import current_value
from .visibility import is_torch


class BindingChecker:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._project = channel, channel.project
        # This rank, in a world that asked for NCCL; else 0.
        self._rank = 0
        self._asked: Locations = ()
        self._pending: WrongDevice | None = None
        # Wrong only on a GPU host, which a process that never starts CUDA need not have.
        self._once_started: WrongDevice | None = None
        # In this test.
        self.has_reported = False
        self._marked: dict[int, int] = {}

    def joined(self, rank: int, nccl: bool, is_bound: bool) -> None:
        """Judges what the process did before it knew its rank."""
        self._rank = rank if nccl else 0
        pending, self._pending, self._once_started = self._pending, None, None
        if pending and not is_bound:
            self._unbound(pending)

    def started(self) -> None:
        if self._once_started:
            self._unbound(self._once_started)

    def asked_current(self) -> None:
        if self._is_by_project():
            self._asked = self._project.stack()

    def placed_on_first(self, by_name: bool, why: Unset) -> None:
        """Notes a tensor that is put on device 0 while no device has been set."""
        if by_name and self._asked:
            self._unbound(WrongDevice("current", self._asked, why=why))
        elif not by_name and self._is_by_project():
            self._unbound(WrongDevice("bare", self._project.stack(), why=why))

    def object_collective(self, name: str, why: Unset, is_on_gpu_host: bool) -> None:
        use = WrongDevice("objects", self._project.stack(), name, why=why)
        if is_on_gpu_host:
            self._unbound(use)
        else:
            self._once_started = self._once_started or use

    def _unbound(self, use: WrongDevice) -> None:
        if not self._rank:
            self._pending = self._pending or use
        elif os.environ.get("LOCAL_RANK") != "0":
            self._report(use)

    def _report(self, use: WrongDevice) -> None:
        if not self.has_reported:
            self.has_reported = True
            self._channel.send(use)

    def _is_by_project(self) -> bool:
        """Whether the project called PyTorch. Libraries touch the first device to see what it can do."""
        frame: FrameType | None = sys._getframe()
        while frame and (is_ours(frame) or is_torch(frame)):
            frame = frame.f_back
        return bool(frame and self._project.path(frame.f_code.co_filename))

    def mark(self, rank: int) -> int:
        """Gives an equal `int` that can be recognised by its identity. Arithmetic gives a plain one."""
        if 0 < rank < 2**15 and rank not in self._marked:
            made = marshal.loads(b"l\x01\x00\x00\x00" + rank.to_bytes(2, "little"))
            # From Python 3.14 on, this way too leads to the shared small integers.
            if made is not rank + 0:
                self._marked[rank] = made
        return self._marked.get(rank, rank)

    def indexed(self, device: Any, index: int, exists: bool) -> None:
        """Reports a global rank as a device index, unless a test or a program that spawns ranks uses it."""
        # As a launcher set it, and not as spawned ranks are told it.
        local = current_value("LOCAL_RANK")
        wrong = not exists and local not in (None, str(index)) and os.environ.get("RANK") == str(index)
        if not wrong and not (index in self._marked and self._is_marked(device, self._marked[index])):
            return
        frames = self._project.stack()
        is_single_host = not frames or is_test_code(frames[-1].path)
        if wrong or not (is_single_host or (local is None and not is_test_code(frames[0].path))):
            self._report(WrongDevice("global-rank", frames))

    def _is_marked(self, device: Any, rank: int) -> bool:
        if not isinstance(device, str):
            return device is rank
        frame = next(self._project.callers(), None)
        return frame is not None and any(value is rank for value in _formatted_into_devices(frame))


class MarkedRank(str):
    """The variable RANK, which `int()` turns into a marked number."""

    binding: BindingChecker

    def __int__(self) -> int:
        return self.binding.mark(int(str.__str__(self)))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str.__str__(self),)


def _formatted_into_devices(frame: FrameType) -> Iterator[object]:
    """Yields the values in the function's `f"cuda:{...}"` so far, since text keeps no mark."""
    code = frame.f_code
    for node in _device_strings(code.co_filename):
        is_lookup = not any(isinstance(each, (ast.Call, ast.NamedExpr)) for each in ast.walk(node))
        asks_rank = isinstance(node, ast.Call) and ast.unparse(node).endswith("get_rank()")
        if code.co_firstlineno <= node.lineno <= frame.f_lineno and (is_lookup or asks_rank):
            with suppress(Exception):
                names = inspect.getargvalues(frame).locals
                yield eval(compile(ast.Expression(node), "<device>", "eval"), frame.f_globals, names)


@cache
def _device_strings(filename: str) -> list[ast.expr]:
    found = []
    for node in ast.walk(syntax_of(filename)):
        match node:
            case ast.JoinedStr(values=[ast.Constant(value="cuda:"), ast.FormattedValue(value=value)]):
                found.append(value)
    return found
