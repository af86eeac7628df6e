"""Judges by who writes a file: on the base commit each had one writer, and now ranks overwrite each other.

Many projects let all ranks write the same contents, so this says nothing without the base.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from bot.diagnose.evidence import Entries, Evidence, Rerun
from bot.model import Kind, Level
from bot.probe.names import is_test_code
from bot.run.requests import Mode
from bot.run.results import Grid, entry_id, passing
from bot.run.topology import Topology, named


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedFile(Evidence):
    needs_sound_base = True
    level_if_regression: Level = Level.WARNING

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row = grid.row(test)
            # A lifted test calls on every rank what the project may leave to one.
            seen = {on: row[on].overwritten for on in passing(row) if not row[on].is_by_chance}
            own = {on: each for on, each in seen.items() if each and not is_test_code(each.frames[-1].path)}
            if example := min(own, default=None):
                yield cls(
                    entry=entries[entry_id(test)],
                    test=test,
                    defined=defined,
                    location=own[example].frames[-1],
                    kind=Kind.FAILS_AT_SCALE,
                    name="shared file",
                    detail=(
                        f"On {named([example])} several ranks write `{own[example].name}`, so only one's "
                        "contents stay, or a mix. On the base commit no file has two writers. Leave it to "
                        "one rank, or name it by the global rank."
                    ),
                    failing=tuple(own),
                    passing=tuple(on for on in passing(row) if on < example),
                    baseline=example,
                    example=example,
                    trail=own[example].frames,
                )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"ranks overwrite each other's file on {named(failing)}"

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.PLAIN, (self.example,))
