"""Judges by replay: a sampler or loader resumes where it was saved on one rank, and elsewhere on several."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from bot.diagnose.evidence import Entries
from bot.diagnose.judges.losses import ReplayEvidence
from bot.model import Kind, Level, listed
from bot.run.results import Grid, entry_id
from bot.run.topology import Topology, plain


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumesElsewhere(ReplayEvidence):
    level_if_new: Level = Level.WARNING

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            replays = ((on, each) for on, result in grid.row(test).items() for each in result.replays)
            wrong = {each.place: (on, each) for on, each in [*replays][::-1] if each.bad_resumptions}
            for topology, replay in wrong.values():
                failing, shown = [each.count for each in replay.bad_resumptions], replay.bad_resumptions[0]
                how = (
                    "with other data"
                    if shown.resumed_after is None
                    else f"with step {shown.resumed_after + 1}"
                )
                yield cls(
                    entry=entries[entry_id(test)],
                    test=test,
                    defined=defined,
                    location=replay.place,
                    kind=Kind.MISMATCH,
                    name=replay.function,
                    detail=(
                        f"`{replay.function}` was given the state after {shown.saved_after} steps. Alone, it "
                        f"goes on with step {shown.saved_after + 1}. As rank {shown.rank} of {shown.count}, "
                        f"it goes on {how}, so samples are skipped or repeated."
                    ),
                    failing=plain(failing),
                    passing=plain(count for count in (1, *replay.counts) if count not in failing),
                    baseline=topology,
                    example=Topology(shown.count),
                    trail=(replay.place, *replay.lines),
                )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"the data resumes at another place on {listed(failing)} ranks"
