"""Judges by replay: a function that shares out data gives some of it to no rank, or to several."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from bot.analysis.codebase import BaseCodebase
from bot.diagnose.evidence import Entries, Evidence
from bot.model import Kind, Level, counted, listed
from bot.probe.names import is_about_evaluation, is_test_code
from bot.probe.protocol import BadSplit, Replay
from bot.run.results import Grid, entry_id
from bot.run.topology import Topology, plain

_DEF = re.compile(r"def \w+")
_OWN_SHUFFLES = "Each rank takes its share of a shuffle of its own. Shuffle with the same seed on all ranks."


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplayEvidence(Evidence):
    """It needs no rerun to confirm it, as the probe replays each call twice."""

    def predates(self, base: BaseCodebase, base_results: Grid) -> bool:
        """A new test of an old faulty function, or a new name for it, does not bring the fault in."""
        if any(replay.function == self.name for result in base_results.results for replay in result.replays):
            return False
        for file in base.diff:
            lines = [place.line for place in self.trail if place.path == file.path]
            if lines and file.old_path is None:
                return False
            for hunk in file.hunks if lines else ():
                old, new = (
                    base.line(file.old_path or "", hunk.old.start),
                    base.head.line(file.path, hunk.new.start),
                )
                renames = len(hunk.old) == len(hunk.new) == 1 and _DEF.sub("", old) == _DEF.sub("", new)
                if hunk.new.start <= max(lines) and hunk.new.stop > min(lines) and not renames:
                    return False
        return True

    def was_looked_for(self, grid: Grid) -> bool:
        return any(
            each.function == self.name for result in grid.row(self.test).values() for each in result.replays
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class LostData(ReplayEvidence):
    # It goes wrong even at a length that any usual scheme divides, so no remainder is the cause.
    has_no_remainder: bool = False
    is_shuffled: bool = False

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            seen = set()
            for topology, replay in (
                (on, each) for on, result in grid.row(test).items() for each in result.replays
            ):
                # A test's own helper gets only the lengths that the test chose.
                is_helper = all(is_test_code(at.path) for at in (replay.place, *replay.lines))
                if not replay.bad_splits or is_helper or (key := (replay.place, replay.lines)) in seen:
                    continue
                seen.add(key)
                if _may_be_meant(replay) is not cls.needs_sound_base:
                    continue
                failing = sorted({split.count for split in replay.bad_splits})
                # The test's own input is the more convincing example.
                shown = [split for split in replay.bad_splits if split.recorded] or replay.bad_splits
                told = (_told(split, replay.argument) for split in dict.fromkeys([shown[0], shown[-1]]))
                advice = [_OWN_SHUFFLES] * shown[0].is_shuffled
                yield cls(
                    entry=entries[entry_id(test)],
                    test=test,
                    defined=defined,
                    location=replay.place,
                    kind=Kind.DROPPED_TOKENS,
                    name=replay.function,
                    detail=f"`{replay.function}`, replayed for every rank. {' '.join([*told, *advice])}",
                    failing=plain(failing),
                    passing=plain(count for count in replay.counts if count not in failing),
                    baseline=topology,
                    example=Topology(shown[0].count),
                    trail=(replay.place, *replay.lines),
                    has_no_remainder=any(map(_divides, replay.bad_splits)),
                    is_shuffled=shown[0].is_shuffled,
                )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"the shares do not add up to the input on {listed(failing)} ranks"


@dataclass(frozen=True, eq=False, kw_only=True)
class LostInTraining(LostData):
    needs_sound_base = True
    level_if_regression: Level = Level.WARNING


def _may_be_meant(replay: Replay) -> bool:
    """Training commonly leaves out a last batch that is not full, or a few samples of each shuffle."""
    is_evaluation = is_about_evaluation(f"{replay.place.path.rpartition('/')[2]} {replay.function}")
    return not is_evaluation and all(each.may_be_meant for each in replay.bad_splits)


def _divides(split: BadSplit) -> bool:
    lengths = split.lengths if len(split.lengths) > 1 else [split.length]
    return not any(each % (2 * split.count) for each in lengths)


def _told(split: BadSplit, argument: str) -> str:
    length = split.length
    given = f"`{argument}` of length {length}" + (f" on axis {split.axis}" if split.axis is not None else "")
    if len(split.lengths) > 1:
        given += f" (sequences of {listed(split.lengths)})"
    harms = []
    if split.lost_total:
        lost = (
            f"any of the {length} positions"
            if split.lost_total == length
            else _some(split.lost, split.lost_total)
        )
        harms.append(f"no rank gets {lost}")
    if split.repeated_total:
        harms.append(f"several ranks get {_some(split.repeated, split.repeated_total)}")
    return f"With {given} and {counted(split.count, 'rank')}, {' and '.join(harms)}."


def _some(positions: Sequence[int], total: int) -> str:
    rest = [f"{total - len(positions)} more"] if total > len(positions) else []
    return f"{'position' if total == 1 else 'positions'} {listed([*positions, *rest])}"
