"""Judges by the files that ranks write: two write the same one, or a checkpoint holds DDP's wrapper.

Many projects have always done so and come to no harm, so this says nothing without the base.
"""

import re
from collections.abc import Sequence

from bot.analysis.codebase import Codebase
from bot.diagnose.judges.noticed import NoticedEvidence
from bot.model import Kind
from bot.probe.protocol import Noticed
from bot.rules.relevance import sources_outside_tests
from bot.run.results import Grid, RunResult
from bot.run.topology import Topology, named

_KNOWS_THE_PREFIX = re.compile(rb"""["'^]module\\?\.["']|consume_prefix_in_state_dict""")


class SharedFile(NoticedEvidence):
    needs_sound_base = True
    found_as = Kind.FAILS_AT_SCALE
    text = (
        "several ranks write `{}`, so only one's contents stay, or a mix. On the base commit no file has two "
        "writers. Leave it to one rank, or name it by the global rank."
    )

    @staticmethod
    def noticed(result: RunResult) -> Noticed | None:
        """A lifted test calls on every rank what the project may leave to one."""
        return None if result.is_by_chance else result.overwritten

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"ranks overwrite each other's file on {named(failing)}"


class WrapperInKeys(NoticedEvidence):
    needs_sound_base = True
    found_as = Kind.MISMATCH
    text = (
        "the checkpoint's keys begin with `module.`, as in `{}`. On the base commit they do not. A model "
        "with no wrapper refuses them, or with `strict=False` loads nothing. Save the wrapper's `module`."
    )

    @staticmethod
    def noticed(result: RunResult) -> Noticed | None:
        return result.saved_wrapper

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"a checkpoint holds a wrapper's keys on {named(failing)}"

    def is_expected(self, grid: Grid, head: Codebase) -> bool:
        return any(map(_KNOWS_THE_PREFIX.search, sources_outside_tests(head)))
