"""Makes a recorded call again as one rank of a world, and reads what it gives."""

from __future__ import annotations

import contextlib
import itertools
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

from ..job import Place, Project
from .ambient import ambient
from .lockdown import Blocked
from .recording import Recording
from .scene import Path, build

MAX_LINES = 200

# The places for the rank, and those for the count.
Roles = tuple[Sequence[Path | None], Sequence[Path | None]]


class Stage:
    def __init__(self, recording: Recording, project: Project) -> None:
        self.recording, self._project = recording, project

    def call(
        self, edits: Mapping[Path, Any], roles: Roles, rank: int, count: int, steps: int
    ) -> tuple[Any] | None:
        """The result, of an iterator the first `steps`. None if the function refuses, or warns."""
        recording = self.recording
        given = {path: n for paths, n in zip(roles, (rank, count), strict=True) for path in paths if path}
        asks = recording.ambient_rank or recording.ambient_count
        with (
            ambient(rank, count) if asks else contextlib.nullcontext(),
            warnings.catch_warnings(record=True) as said,
        ):
            warnings.simplefilter("always")
            try:
                result = _delivered(build(recording.scene, {**edits, **given}), steps)
            except Blocked:
                raise
            except BaseException as error:
                Blocked.raise_if_cause_of(error)
                return None
        return None if any(map(self._is_ours, said)) else (result,)

    def lines(self, play: Callable[[], object], within: Callable[[CodeType], bool] = bool) -> list[Place]:
        """The project's lines that it runs, in order, of the functions that `within` accepts."""
        seen: dict[tuple[str, int], None] = {}

        def trace(frame: FrameType, event: str, argument: object) -> Any:
            path = self._project.path(frame.f_code.co_filename)
            if path and event == "line":
                seen[path, frame.f_lineno] = None
            return trace if path and (event != "call" or within(frame.f_code)) else None

        sys.settrace(trace)
        try:
            play()
        finally:
            sys.settrace(None)
        return [Place(path=path, line=line) for path, line in list(seen)[:MAX_LINES]]

    def _is_ours(self, warning: warnings.WarningMessage) -> bool:
        # With `stacklevel=2` the blame falls on the caller, which is this package.
        from_here = warning.filename.startswith(__file__.rpartition("replay")[0])
        return warning.category in (UserWarning, RuntimeWarning) and (
            from_here or bool(self._project.path(warning.filename))
        )


def _delivered(result: Any, steps: int) -> Any:
    """Generators do their work when they are read, and those under `contextmanager` when they are entered."""
    if isinstance(result, contextlib._GeneratorContextManager):
        with result as entered:
            return _delivered(entered, steps)
    return list(itertools.islice(result, steps)) if hasattr(type(result), "__next__") else result
