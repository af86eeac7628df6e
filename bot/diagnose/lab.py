"""What one review may run, where, and for how long."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from bot.analysis.cache import Folder
from bot.analysis.codebase import Codebase
from bot.diagnose.base import compare_with_base, old_targets
from bot.diagnose.confirm import Rerun
from bot.diagnose.examine import Examination, examine
from bot.diagnose.symptom import Sign, Symptom
from bot.policy import Policy
from bot.run.cache.outcomes import Outcomes
from bot.run.gpus import Gpus
from bot.run.interpreter import Interpreter
from bot.run.results import Grid
from bot.run.sweeper import Progress, Sweeper
from bot.selection.change import Change
from bot.selection.entries import PytestEntry

# The service and the workflow allow a review this many times its `budget`.
BUDGETS = 3


@dataclass(frozen=True)
class Lab:
    change: Change
    policy: Policy
    # None if nothing of the project's may run.
    python: Path | None
    interpreter: Interpreter
    progress: Progress
    gpus: Gpus | None = None
    deadline: float = math.inf
    started: float = field(default_factory=time.time)

    @cached_property
    def _swept(self) -> Policy:
        if not self.gpus:
            return self.policy
        # The probe counts are for silent losses, which the CPU finds as well and far more cheaply.
        fitting = self.gpus.fitting(self.policy.counts)
        return self.policy.model_copy(update={"counts": fitting, "probe_counts": ()})

    @property
    def counts(self) -> tuple[int, ...]:
        return self._swept.counts

    @property
    def all_counts(self) -> tuple[int, ...]:
        return self._swept.all_counts if self.targets else ()

    @property
    def targets(self) -> tuple[PytestEntry, ...]:
        return self.change.selection.entries if self.python and self.counts else ()

    @property
    def seconds_for_fixes(self) -> float:
        """Trying edits gets only the time that the verdict has left over, so it never costs the report."""
        allowed = self.policy.gpu.fix_budget if self.gpus else self.policy.fix_budget
        end = min(self.deadline, self.started + BUDGETS * self.policy.budget)
        return min(allowed, end - time.time())

    @cached_property
    def cache(self) -> Outcomes | None:
        """Real GPUs are asked for because they may differ from day to day."""
        folder = Folder.of_user(os.environ)
        if not folder or not self.targets or self.gpus or not self.policy.shortcuts:
            return None
        return Outcomes(folder, self.change.head, self.interpreter.python, self.policy)

    def sweeper(self, codebase: Codebase, seconds: float | None = None) -> Sweeper:
        """Each has a budget of its own, so that a long sweep leaves time to confirm what it found."""
        policy = self._swept if seconds is None else self._swept.model_copy(update={"budget": seconds})
        return Sweeper(codebase, self.interpreter, policy, self.progress, self.gpus)

    def rerun(self, title: str, codebase: Codebase) -> Rerun:
        return partial(self.sweeper(codebase).sweep, title, self.targets)

    def examine(self, grid: Grid) -> Examination:
        head = self.change.head
        seen = examine(grid, self.targets, self.counts, head, self.rerun("confirming", head))
        if self.cache:
            failing = {symptom.test for symptom in seen.symptoms if symptom.sign is Sign.FAILURE}
            self.cache.forget_failures(grid, self.targets, failing - {each.what for each in seen.unchecked})
        return seen

    def compare_with_base(self, symptoms: Sequence[Symptom]) -> Sequence[Symptom]:
        if not (base := self.change.base):
            return symptoms
        rerun = partial(self.sweeper(base).sweep, "comparing with the base", old_targets(self.targets, base))
        return compare_with_base(symptoms, base, rerun)
