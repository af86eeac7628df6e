"""Evidence from one thing that the probe has seen the project do in a test that passes."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from bot.diagnose.evidence import Entries, Evidence, Rerun
from bot.model import Kind, Level
from bot.probe.names import is_test_code
from bot.probe.protocol import Noticed
from bot.run.requests import Mode
from bot.run.results import Grid, RunResult, entry_id, passing
from bot.run.topology import Topology, named


@dataclass(frozen=True, eq=False, kw_only=True)
class NoticedEvidence(Evidence):
    level_if_new: Level = Level.WARNING
    level_if_regression: Level = Level.WARNING
    # The kind of its findings, and their detail with a field for `Noticed.name`.
    found_as: ClassVar[Kind]
    text: ClassVar[str]

    @staticmethod
    @abstractmethod
    def noticed(result: RunResult) -> Noticed | None: ...

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row = grid.row(test)
            seen = ((on, cls.noticed(row[on])) for on in passing(row) if on.devices > 1)
            own = {on: each for on, each in seen if each and not is_test_code(each.frames[-1].path)}
            if example := min(own, default=None):
                yield cls(
                    entry=entries[entry_id(test)],
                    test=test,
                    defined=defined,
                    location=own[example].frames[-1],
                    kind=cls.found_as,
                    name=cls.__name__,
                    detail=f"On {named([example])} {cls.text.format(own[example].name)}",
                    failing=tuple(own),
                    passing=tuple(on for on in passing(row) if not cls.noticed(row[on])),
                    baseline=example,
                    example=example,
                    trail=own[example].frames,
                )

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.PLAIN, (self.example,))
