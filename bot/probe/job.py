"""What the probe is asked to do, and how it answers."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import TypedDict

from .names import is_test_code as is_test_code

MAX_FRAMES = 40
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Place(TypedDict):
    path: str
    line: int


class FileJob(TypedDict):
    names: list[str]
    unaffected: list[tuple[int, int]]
    inverted: bool


@dataclass(frozen=True)
class Job:
    # The scratch copy to run in, and the checkout that it is a copy of.
    root: str
    origin: str
    events: str
    count: int
    files: dict[str, FileJob]
    pytest_args: list[str]
    gpu_packages: list[str]
    # Test ids to run, or None for all; and those that an earlier process has dealt with.
    only: list[str] | None
    done: list[str]
    record: bool
    replay_counts: list[int]
    replayed: list[str]
    # "cpu" simulates the count. On "cuda" and "rocm" nothing is simulated or forced.
    platform: str = "cpu"
    # PyTorch is shown simulated CUDA devices.
    cuda: bool = False
    # Pytest runs as every rank, as under torchrun.
    launched: bool = False
    # Where the review's processes share compiled code, if they do.
    store: str = ""
    # It is to become a template for all counts, if it can.
    offers: bool = False
    # It is to find the tests that never meet the count, if it can.
    scouts: bool = False
    # It is to tell what its results depend on.
    traces: bool = False
    # While this file exists, it is to wait between two tests.
    hold: str = ""
    # After this time on the monotonic clock it is to start no test while it has calls to replay.
    replay_by: float | None = None

    @classmethod
    def read(cls, file: str) -> Job:
        with open(file, "rb") as stream:
            return cls(**json.load(stream))

    @property
    def scratch(self) -> str:
        return os.path.dirname(self.events)


def is_named(test: str, name: str) -> bool:
    """Whether a test id falls under one that the user gave."""
    return test == name or test.startswith((f"{name}::", f"{name}["))


def is_selected(test: str, path: str, line: int, file: FileJob) -> bool:
    """`path` and `line` say where it is defined."""
    own = test.partition("::")[0]
    if file["names"]:
        return any(is_named(test, f"{own}::{name}") for name in file["names"])
    is_unaffected = path == own and any(start <= line < stop for start, stop in file["unaffected"])
    return is_unaffected == file["inverted"]


class Project:
    """Tells the project's code from that of its dependencies."""

    def __init__(self, root: str, scratch: str = "") -> None:
        self._prefix = os.path.realpath(root) + os.sep
        # These hold the temporary files and the copy, under names that differ between processes.
        self._holder = os.path.dirname(root)
        self.scratch = scratch or self._holder
        self._paths: dict[str, str | None] = {}

    def path(self, filename: str) -> str | None:
        if filename not in self._paths:
            # Resolving the names of a thousand library modules would take as long as a small test.
            is_library = "site-packages" in filename or filename.startswith(_STANDARD_LIBRARY)
            real = filename if is_library else os.path.realpath(filename)
            ours = real.startswith(self._prefix) and "site-packages" not in real and os.path.isfile(real)
            self._paths[filename] = real[len(self._prefix) :] if ours else None
        return self._paths[filename]

    def without_scratch(self, text: str) -> str:
        return text.replace(self._prefix, "").replace(self.scratch, "").replace(self._holder, "")

    def place(self, filename: str, line: int | None) -> Place | None:
        path = self.path(filename)
        return Place(path=path, line=line or 1) if path else None

    def callers(self) -> Iterator[FrameType]:
        """The project's frames on the stack, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            if self.path(frame.f_code.co_filename):
                yield frame
            frame = frame.f_back

    def stack(self) -> list[Place]:
        """Outermost first."""
        places = (self.place(frame.f_code.co_filename, frame.f_lineno) for frame in self.callers())
        return [place for place in places if place][:MAX_FRAMES][::-1]


class Channel:
    """One JSON object a line, unbuffered, so that a crash loses nothing that was sent."""

    def __init__(self, path: str) -> None:
        self.fd = os.open(path, os.O_WRONLY | os.O_APPEND)
        # Bound now: a test may have these patched when we need them.
        self._write, self._encode = os.write, json.JSONEncoder(ensure_ascii=False).encode

    def move(self, old: str, new: str) -> None:
        """Goes on in another file, which gets all that was sent but for the last event."""
        with open(old, "rb") as sent, open(new, "ab") as file:
            file.writelines(sent.readlines()[:-1])
            os.dup2(file.fileno(), self.fd, inheritable=False)

    def send(self, event: str, **fields: object) -> None:
        self._write(self.fd, self._encode({"event": event, **fields}).encode(errors="replace") + b"\n")
