"""Saves a sampler's or loader's state after a few steps, and loads it into a new one, as one rank of several.

It is judged only if, alone, the new one goes on where the old one does.
"""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..project import Project
from ..protocol import BadResumption, Replay
from ..record.contents import Contents
from ..record.functions import Function, origin
from ..record.summary import input_digest
from .arguments import Composite
from .rank_call import RankCaller
from .recording import Recording, state_methods

# The steps before the state is saved, those that are compared, and those in which to look for a wrong place.
SAVED_AFTER, COMPARED, SEARCHED = 2, 2, 16


class ResumeReplayer:
    def __init__(self, recording: Recording, project: Project) -> None:
        assert recording.resumable
        self._class, self._project = recording.resumable, project
        self._saves, self._loads = state_methods(self._class) or ("", "")
        both = Composite(dict.fromkeys(("old", "new"), recording.arguments), self._resume)
        # Told that there is a group, one that joins the ranks' states tries to, and so is passed over.
        self._caller = RankCaller(replace(recording, arguments=both, asks_count=True), project)
        ranks, counts = (
            [(each, *path) for each in both.parts for path in paths]
            for paths in (recording.ranks, recording.counts)
        )
        self._call: Callable[..., tuple[Any] | None] = partial(
            self._caller.call, {}, (ranks, counts), steps=0
        )
        self._ahead = COMPARED

    def replay(self, counts: Sequence[int]) -> Replay | None:
        loads = origin(inspect.getattr_static(self._class, self._loads), self._project.path)
        if not loads or not self._goes_on(0, 1):
            return None
        judged = {(count, rank): self._goes_on(rank, count) for count in counts for rank in (0, count - 1)}
        wrong = [key for key, goes_on in judged.items() if goes_on is False]
        bad = {count: self._misplaced(rank, count) for count, rank in wrong[::-1]}
        played = tuple(dict.fromkeys(count for (count, _), each in judged.items() if each is not None))
        if not played or not all(bad.values()):
            return None
        methods = self._saves, self._loads
        lines = (
            self._caller.lines(lambda: self._call(*wrong[0][::-1]), lambda code: code.co_name in methods)
            if wrong
            else ()
        )
        function, found = Function(loads, self._project), filter(None, map(bad.get, sorted(bad)))
        return Replay(function.name, function.place, "", played, lines, (), tuple(found))

    def _goes_on(self, rank: int, count: int) -> bool | None:
        """Gives None if it refuses, or has too few steps that can be told apart."""
        if not (played := self._call(rank, count)):
            return None
        expected, resumed = played[0][0][SAVED_AFTER:], played[0][1]
        return resumed[: len(expected)] == expected if expected and len({*played[0][0]}) > 1 else None

    def _misplaced(self, rank: int, count: int) -> BadResumption | None:
        """Gives None unless it goes wrong in the same way twice."""
        self._ahead = SEARCHED
        first, second = (self._call(rank, count) for _ in range(2))
        self._ahead = COMPARED
        if not first or first != second:
            return None
        steps, resumed = first[0]
        places = (at for at in range(len(steps)) if resumed and steps[at : at + len(resumed)] == resumed)
        return BadResumption(count, rank, SAVED_AFTER, next(places, None))

    def _resume(self, made: dict[str, Any]) -> tuple[list[str], list[str]]:
        old, new = iter(made["old"]), made["new"]
        steps = self._read(old, SAVED_AFTER)
        state = copy.deepcopy(getattr(made["old"], self._saves)())
        steps += self._read(old, self._ahead)
        getattr(new, self._loads)(state)
        return steps, self._read(iter(new), COMPARED)

    def _read(self, source: Iterator[Any], steps: int) -> list[str]:
        found = []
        # Not `islice`: it calls `iter` again, on which a sampler that is its own iterator may start anew.
        with suppress(StopIteration):
            for _ in range(steps):
                found.append(input_digest(Contents(self._project, {}).add(next(source))))
        return found
