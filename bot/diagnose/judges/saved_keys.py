"""Judges by a checkpoint's keys: on several devices they have come to begin with DDP's `module.`.

Many projects have always saved so, and know how to load it, so this says nothing without the base.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Entries, Evidence, Rerun
from bot.model import Kind, Level
from bot.probe.names import is_test_code
from bot.rules.relevance import sources_outside_tests
from bot.run.requests import Mode
from bot.run.results import Grid, entry_id, passing
from bot.run.topology import Topology, named

_KNOWS_THE_PREFIX = re.compile(rb"""["'^]module\\?\.["']|consume_prefix_in_state_dict""")


@dataclass(frozen=True, eq=False, kw_only=True)
class WrapperInKeys(Evidence):
    needs_sound_base = True
    level_if_regression: Level = Level.WARNING

    @classmethod
    def detect(cls, grid: Grid, entries: Entries, counted: Collection[Topology]) -> Iterator[Self]:
        for test, defined in grid.defined.items():
            row = grid.row(test)
            passed = passing(row)
            saved = {on: each for on in passed if (each := row[on].saved_wrapper)}
            if not saved or passed[0] in saved or is_test_code((first := saved[min(saved)]).frames[-1].path):
                continue
            yield cls(
                entry=entries[entry_id(test)],
                test=test,
                defined=defined,
                location=first.frames[-1],
                kind=Kind.MISMATCH,
                name="torch.save",
                detail=(
                    f"On {named([min(saved)])} the checkpoint's keys begin with `module.`, as in "
                    f"`{first.key}`, and on {named(passed[:1])} they do not. A model with no wrapper refuses "
                    "them, or with `strict=False` loads nothing. Save the wrapper's `module`."
                ),
                failing=tuple(saved),
                passing=tuple(on for on in passed if on not in saved),
                baseline=passed[0],
                example=min(saved),
                trail=first.frames,
            )

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"a checkpoint has other keys on {named(failing)}"

    def is_expected(self, grid: Grid, head: Codebase) -> bool:
        return any(map(_KNOWS_THE_PREFIX.search, sources_outside_tests(head)))

    @property
    def on_base(self) -> Rerun:
        return Rerun(Mode.PLAIN, (self.baseline, self.example))
