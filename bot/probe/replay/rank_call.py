"""Makes a recorded call again as one rank of a world, and reads what it gives."""

import contextlib
import itertools
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

from .. import names
from ..project import Project
from ..protocol import BadSplit, Location, Locations, Replay
from .arguments import ArgumentPath, build_parts, slots
from .fake_rank import as_rank
from .lockdown import Blocked
from .notices import loss_notices
from .recording import Recording

MAX_LINES = 200

# The places for the rank, and those for the count.
Roles = tuple[Sequence[ArgumentPath | None], Sequence[ArgumentPath | None]]


class RankCaller:
    def __init__(self, recording: Recording, project: Project) -> None:
        self.recording, self._project = recording, project
        # The warnings that one rank alone gets too, which so are not about resuming on several.
        self._usual: set[str] = set()
        self._batch_sizes: dict[ArgumentPath, int] = {}
        # The arguments of the last call, as it left them.
        self.arguments: dict[Any, Any] = {}

    def call(
        self, edits: Mapping[ArgumentPath, Any], roles: Roles, rank: int, count: int, steps: int
    ) -> tuple[Any] | None:
        """Gives the result. None if the function refuses, warns, or yields `steps` times or more."""
        with loss_notices() as notices:
            result = self._call(edits, roles, rank, count, steps)
        if not notices or self.recording.resumable:
            return result
        # What one rank alone logs too is not about the count.
        with loss_notices() as alone:
            self._call(edits, roles, 0, 1, steps)
        return None if notices - alone else result

    def _call(
        self, edits: Mapping[ArgumentPath, Any], roles: Roles, rank: int, count: int, steps: int
    ) -> tuple[Any] | None:
        recording = self.recording
        given = {path: n for paths, n in zip(roles, (rank, count), strict=True) for path in paths if path}
        asks = recording.asks_rank or recording.asks_count
        with (
            as_rank(rank, count) if asks else contextlib.nullcontext(),
            warnings.catch_warnings(record=True) as said,
        ):
            warnings.simplefilter("always")
            try:
                self.arguments = build_parts(recording.arguments, {**edits, **self._batch_sizes, **given})
                result = _delivered(recording.arguments.make(self.arguments), steps)
            except Blocked:
                raise
            except BaseException as error:
                Blocked.raise_if_cause_of(error)
                return None
        warned = {str(each.message) for each in said if self._is_ours(each)}
        if recording.resumable and count == 1:
            self._usual |= warned
        return None if warned - self._usual else (result,)

    def dropped_batch(self, length: int, loses_alone: Callable[[], bool]) -> int:
        """Gives the size of its batches, if one rank loses something too where that does not divide, or 0."""
        found = {
            path: value
            for path, value in slots(self.recording.arguments)
            if type(value) is int and 0 < value < length and names.is_batch_size(str(path[-1]))
        }
        self._batch_sizes = dict.fromkeys(found, length - 1)
        try:
            return max(found.values()) if found and loses_alone() else 0
        finally:
            self._batch_sizes = {}

    def lines(self, play: Callable[[], object], within: Callable[[CodeType], bool] = bool) -> Locations:
        """Traces `play`, and gives the project's lines that ran in the functions that `within` accepts."""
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
        return tuple(Location(*each) for each in list(seen)[:MAX_LINES])

    def replayed(
        self, argument: ArgumentPath, counts: Sequence[int], lines: Locations, bad: Sequence[BadSplit]
    ) -> Replay:
        function = self.recording.function
        return Replay(
            function.name, function.place, ".".join(map(str, argument)), tuple(counts), lines, tuple(bad)
        )

    def _is_ours(self, warning: warnings.WarningMessage) -> bool:
        # With `stacklevel=2` the blame falls on the caller, which is this package.
        from_here = warning.filename.startswith(__file__.rpartition("replay")[0])
        return warning.category in (UserWarning, RuntimeWarning) and (
            from_here or bool(self._project.path(warning.filename))
        )


def _delivered(result: Any, steps: int) -> Any:
    """Reads a generator and enters a context manager, since they do their work only then."""
    if isinstance(result, contextlib._GeneratorContextManager):
        with result as entered:
            return _delivered(entered, steps)
    if not hasattr(type(result), "__next__"):
        return result
    if len(items := list(itertools.islice(result, steps))) == steps:
        raise OverflowError("it has no end")
    return items
