"""Judges by the files that ranks write: two write the same one, or a checkpoint holds DDP's wrapper.

Many projects have always done so and come to no harm, so this says nothing without the base.
"""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Entries, Evidence, Rerun
from bot.model import Kind, Level
from bot.probe.names import is_test_code
from bot.probe.protocol import Written
from bot.rules.relevance import sources_outside_tests
from bot.run.requests import Mode
from bot.run.results import Grid, RunResult, entry_id, passing
from bot.run.topology import Topology, named

_KNOWS_THE_PREFIX = re.compile(rb"""["'^]module\\?\.["']|consume_prefix_in_state_dict""")


@dataclass(frozen=True, eq=False, kw_only=True)
class _OfAFile(Evidence):
    needs_sound_base = True
    level_if_regression: Level = Level.WARNING
    # The kind of its findings, and their detail with a field for `Written.name`.
    found_as: ClassVar[Kind]
    text: ClassVar[str]

    @staticmethod
    @abstractmethod
    def written(result: RunResult) -> Written | None: ...

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row = grid.row(test)
            seen = ((on, cls.written(row[on])) for on in passing(row) if on.devices > 1)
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
                    passing=tuple(on for on in passing(row) if not cls.written(row[on])),
                    baseline=example,
                    example=example,
                    trail=own[example].frames,
                )

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.PLAIN, (self.example,))


class SharedFile(_OfAFile):
    found_as = Kind.FAILS_AT_SCALE
    text = (
        "several ranks write `{}`, so only one's contents stay, or a mix. On the base commit no file has two "
        "writers. Leave it to one rank, or name it by the global rank."
    )

    @staticmethod
    def written(result: RunResult) -> Written | None:
        """A lifted test calls on every rank what the project may leave to one."""
        return None if result.is_by_chance else result.overwritten

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"ranks overwrite each other's file on {named(failing)}"


class WrapperInKeys(_OfAFile):
    found_as = Kind.MISMATCH
    text = (
        "the checkpoint's keys begin with `module.`, as in `{}`. On the base commit they do not. A model "
        "with no wrapper refuses them, or with `strict=False` loads nothing. Save the wrapper's `module`."
    )

    @staticmethod
    def written(result: RunResult) -> Written | None:
        return result.saved_wrapper

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"a checkpoint holds a wrapper's keys on {named(failing)}"

    def is_expected(self, grid: Grid, head: Codebase) -> bool:
        return any(map(_KNOWS_THE_PREFIX.search, sources_outside_tests(head)))
