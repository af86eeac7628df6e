"""Runs tests on an edited copy of the tree, and compares how they end with how they did."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from bot.analysis.codebase import EditedCodebase
from bot.diagnose.differences import differences
from bot.diagnose.examine import examine
from bot.diagnose.lab import Lab
from bot.diagnose.losses import losses
from bot.diagnose.symptom import Sign, Symptom
from bot.fixes.edit import Edit
from bot.fixes.project import ProjectFiles
from bot.model import Status
from bot.run.results import Grid, Result, file_of, not_run
from bot.run.survey import survey
from bot.selection.entries import PytestEntry


def family(test: str) -> str:
    return test.partition("[")[0]


def _key(symptom: Symptom) -> tuple[Sign, str, str]:
    return symptom.sign, family(symptom.test), symptom.name


@dataclass(frozen=True)
class Trial:
    before: Grid
    after: Grid
    # The time ran out, so a test without a result says nothing against the edit.
    is_cut_short: bool
    # The confirmed losses and differences with the edit. A first run does not look for them.
    silent: Sequence[Symptom] = ()

    def result(self, test: str, count: int) -> Result:
        """A parameter that follows the count changes the test's id. The new ids then stand for it."""
        run = self.after.runs[count]
        if found := run.tests.get(test) or run.files.get(file_of(test)):
            return found
        if new := self._renamed.get((family(test), count)):
            return min(new, key=lambda result: result.status is Status.PASSED)
        return not_run("it did not run")

    @cached_property
    def _renamed(self) -> dict[tuple[str, int], list[Result]]:
        found = defaultdict(list)
        for count, run in self.after.runs.items():
            for test in (each for each in run.tests if each not in self.before.runs[count].tests):
                found[family(test), count].append(run.tests[test])
        return found

    @cached_property
    def _silent_keys(self) -> set[tuple[Sign, str, str]]:
        return set(map(_key, self.silent))

    @cached_property
    def _brought(self) -> dict[str, Symptom]:
        """By family, a loss or a difference that was not there before."""
        old = set(map(_key, [*differences(self.before), *losses(self.before)])) if self.silent else set()
        return {family(each.test): each for each in self.silent if _key(each) not in old}

    @property
    def lost_a_file(self) -> bool:
        runs = self.after.runs.items()
        return not self.is_cut_short and any(run.files.keys() - self.before.runs[n].files for n, run in runs)

    def fails_at(self, test: str, counts: Iterable[int]) -> list[int]:
        excused = (Status.PASSED, Status.NOT_RUN) if self.is_cut_short else (Status.PASSED,)
        return [count for count in counts if self.result(test, count).status not in excused]

    def is_rid_of(self, symptom: Symptom) -> bool:
        if _key(symptom) in self._silent_keys:
            return False
        if symptom.sign is Sign.FAILURE or self.is_cut_short:
            return True
        # A function that is no longer recorded or replayed has not been shown to be sound.
        results = self.after.row(symptom.test).values()
        if symptom.sign is Sign.LOSS:
            return any(each.function == symptom.name for result in results for each in result.replays)
        return any(each.function == symptom.name for result in results for each in result.calls)

    def harm(self, tests: Collection[str], counts: Collection[int]) -> str | None:
        """What is worse for these tests than it was."""
        for test in sorted(tests):
            row = self.before.row(test)
            if self.fails_at(test, (n for n in counts if n in row and row[n].status is Status.PASSED)):
                return f"breaks {test}"
        new = filter(None, map(self._brought.get, map(family, sorted(tests))))
        return next((f"brings a {each.kind} finding in `{each.name}`" for each in new), None)


class Bench:
    """All its runs share one deadline."""

    def __init__(self, lab: Lab, project: ProjectFiles, before: Grid) -> None:
        self._lab, self._project, self._before = lab, project, before
        self._end = time.monotonic() + lab.seconds_for_fixes

    @property
    def seconds(self) -> float:
        return self._end - time.monotonic()

    def once(self, edits: Sequence[Edit], tests: Mapping[str, int]) -> Trial:
        """Each test at one count, unrecorded."""
        sweeper, grid = self._lab.sweeper(self._edited(edits), self.seconds), Grid()
        for count in sorted(set(tests.values())):
            targets = self._targets(edits, [test for test in tests if tests[test] == count])
            grid.update(sweeper.sweep("trying an edit", targets, {count: None}))
        return Trial(self._before, grid, self.seconds <= 0)

    def fully(self, edits: Sequence[Edit], tests: Collection[str]) -> Trial:
        """As the review did: at every count, with recording and replay."""
        edited, targets = self._edited(edits), self._targets(edits, tests)
        sweeper = self._lab.sweeper(edited, self.seconds)
        grid = survey(sweeper, targets, self._lab.all_counts)
        silent = [*differences(grid), *losses(grid)]
        if silent:
            rerun = partial(sweeper.sweep, "confirming", targets)
            seen = examine(grid, targets, self._lab.counts, edited, rerun).symptoms
            silent = [each for each in seen if each.sign is not Sign.FAILURE]
        return Trial(self._before, grid, self.seconds <= 0, silent)

    def _edited(self, edits: Sequence[Edit]) -> EditedCodebase:
        splices = {splice for edit in edits for splice in edit.splices}
        return EditedCodebase(self._project.head, self._project.edited(splices))

    def _targets(self, edits: Sequence[Edit], tests: Iterable[str]) -> list[PytestEntry]:
        names = defaultdict(set)
        for test in map(family, tests) if any(edit.at_import for edit in edits) else tests:
            names[file_of(test)].add(test.partition("::")[2])
        due = (target for target in self._lab.targets if target.path in names)
        return [replace(target, names=tuple(sorted(names[target.path])), unaffected=()) for target in due]
