"""Tells the project's code from that of its dependencies, and from ours."""

import os
import sys
from collections.abc import Iterator
from types import FrameType

from .protocol import Location, Locations

MAX_FRAMES = 40
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PROBE = f"{__package__}."


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_ours(frame: FrameType) -> bool:
    return module_of(frame).startswith(_PROBE)


def past_ours(frame: FrameType) -> FrameType:
    """Gives the innermost frame, from this one outwards, that is not the probe's."""
    while frame.f_back and is_ours(frame):
        frame = frame.f_back
    return frame


class Project:
    def __init__(self, root: str, scratch: str = "") -> None:
        self._prefix = os.path.realpath(root) + os.sep
        # The folders that hold the copy and the temporary files. Their names differ between processes.
        self._holder = os.path.dirname(root)
        self.scratch = scratch or self._holder
        self._paths: dict[str, str | None] = {}

    def path(self, filename: str) -> str | None:
        """Gives the file's path in the repository, or None if it is not the project's."""
        if filename not in self._paths:
            # Resolving the names of a thousand library modules would take as long as a small test.
            is_library = "site-packages" in filename or filename.startswith(_STANDARD_LIBRARY)
            real = filename if is_library else os.path.realpath(filename)
            ours = real.startswith(self._prefix) and "site-packages" not in real and os.path.isfile(real)
            self._paths[filename] = real[len(self._prefix) :] if ours else None
        return self._paths[filename]

    def without_scratch(self, text: str) -> str:
        return text.replace(self._prefix, "").replace(self.scratch, "").replace(self._holder, "")

    def place(self, filename: str, line: int | None) -> Location | None:
        path = self.path(filename)
        return Location(path=path, line=line or 1) if path else None

    def callers(self, frame: FrameType | None = None) -> Iterator[FrameType]:
        """The project's frames on this thread's stack, or on that of `frame`, innermost first."""
        frame = frame or sys._getframe(1)
        while frame:
            if self.path(frame.f_code.co_filename):
                yield frame
            frame = frame.f_back

    def stack(self, start: FrameType | None = None) -> Locations:
        """The project's lines on the stack, outermost first."""
        places = (self.place(frame.f_code.co_filename, frame.f_lineno) for frame in self.callers(start))
        return tuple(filter(None, places))[:MAX_FRAMES][::-1]
