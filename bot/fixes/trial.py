"""Runs tests on an edited copy of the tree, and compares how they end with how they did."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bot.analysis.codebase import EditedCodebase
from bot.diagnose.confirm import confirm
from bot.diagnose.evidence import Evidence
from bot.diagnose.examine import Examined, detect
from bot.diagnose.judges import JUDGES
from bot.fixes.edit import Edit
from bot.fixes.project import ProjectFiles
from bot.model import Status
from bot.run.requests import Budget, Executor, Mode, RunRequest, carry_out, requests_for
from bot.run.results import Grid, Run, RunResult, entry_id, family, not_run, passing, with_recording
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry

_Key = tuple[type, str, str]


def _key(evidence: Evidence) -> _Key:
    return type(evidence), family(evidence.test), evidence.name


@dataclass(frozen=True)
class EditRun:
    before: Grid
    after: Grid
    # The time ran out, so a test without a result says nothing against the edit.
    is_cut_short: bool
    # The evidence other than failures, with the edit and without it. A first run has neither.
    silent: Sequence[Evidence] = ()
    silent_before: Collection[_Key] = ()

    def result(self, test: str, topology: Topology) -> RunResult:
        """Where an edit to a parameter has changed the test's id, gives the worst result of the new ids."""
        run = self.after.runs[topology]
        if found := run.tests.get(test) or run.files.get(entry_id(test)):
            return found
        if new := self._renamed.get((family(test), topology)):
            return min(new, key=lambda result: result.status is Status.PASSED)
        return not_run("it did not run")

    @cached_property
    def _renamed(self) -> dict[tuple[str, Topology], list[RunResult]]:
        found = defaultdict(list)
        for topology, run in self.after.runs.items():
            for test in (each for each in run.tests if each not in self.before.runs[topology].tests):
                found[family(test), topology].append(run.tests[test])
        return found

    @cached_property
    def _silent_keys(self) -> set[_Key]:
        return set(map(_key, self.silent))

    @cached_property
    def _brought(self) -> dict[str, Evidence]:
        """By family, the evidence that was not there before."""
        new = (each for each in self.silent if _key(each) not in self.silent_before)
        # The tree before the edit is their base, and says nothing of a function that it lacks.
        shown = (each for each in new if not each.needs_sound_base or each.is_absent_from(self.before))
        return {family(each.test): each for each in shown}

    @property
    def lost_a_file(self) -> bool:
        runs = self.after.runs.items()
        return not self.is_cut_short and any(
            run.files.keys() - self.before.runs[on].files for on, run in runs
        )

    def fails_on(self, test: str, topologies: Iterable[Topology]) -> list[Topology]:
        excused = (Status.PASSED, Status.NOT_RUN) if self.is_cut_short else (Status.PASSED,)
        return [each for each in topologies if self.result(test, each).status not in excused]

    def is_rid_of(self, evidence: Evidence) -> bool:
        # A function that is no longer recorded or replayed has not been shown to be sound.
        return _key(evidence) not in self._silent_keys and (
            self.is_cut_short or evidence.was_looked_for(self.after)
        )

    def harm(self, tests: Collection[str], counts: Collection[int]) -> str | None:
        """Says what is worse for these tests than it was."""
        for test in sorted(tests):
            passed = (each for each in passing(self.before.row(test)) if each.devices in counts)
            if self.fails_on(test, passed):
                return f"breaks {test}"
        new = filter(None, map(self._brought.get, map(family, sorted(tests))))
        return next((f"brings a {each.kind} finding in `{each.name}`" for each in new), None)


class EditRunner:
    """All its runs share one budget."""

    def __init__(
        self,
        executor: Executor,
        budget: Budget,
        project: ProjectFiles,
        before: Examined,
        counted: Sequence[Topology],
    ) -> None:
        self._executor, self._project, self._before, self._counted = executor, project, before, counted
        self._budget = budget

    @property
    def has_time(self) -> bool:
        return self._budget.end > time.monotonic() and not self._executor.is_stopped

    def once(self, edits: Sequence[Edit], tests: Mapping[str, Topology]) -> EditRun:
        """Runs each test on one topology, unrecorded."""
        edited, grid = self._edited(edits), Grid()
        for topology in sorted(set(tests.values())):
            entries = self._entries(edits, [test for test in tests if tests[test] == topology])
            requests = [RunRequest(each, topology, edited) for each in entries]
            grid.update(self._executor.run(requests, self._budget))
        return EditRun(self._before.grid, grid, not self.has_time)

    def fully(self, edits: Sequence[Edit], tests: Collection[str]) -> EditRun:
        """Runs the tests as the review did: on every topology, with recording and replay."""
        edited, entries, before = self._edited(edits), self._entries(edits, tests), self._before.grid
        everywhere = dict.fromkeys(each for each in before.runs if each.is_plain)
        grid = self._executor.run(requests_for(entries, everywhere, edited, Mode.SURVEY), self._budget)
        varied = {
            on: {
                test
                for test in tests
                if (old := run.tests.get(test)) and old.is_varied and old.status is not Status.NOT_RUN
            }
            for on, run in before.runs.items()
        }
        if requests := requests_for(entries, varied, edited, Mode.VARIED):
            again = self._executor.run(requests, self._budget)
            for topology, run in again.runs.items():
                own = grid.runs.setdefault(topology, Run()).tests
                for test, new in run.tests.items():
                    # The calls that the review compared must be those that show whether the edit helps.
                    keeps_old = not before.runs[topology].tests[test].has_varied_calls
                    own[test] = with_recording(new, own.get(test), keeps_old)
        silent = [each for each in detect(grid, entries, self._counted, edited) if not each.failure]
        silent, _ = carry_out(confirm(silent, grid, edited), self._executor.run, self._budget)
        return EditRun(before, grid, not self.has_time, silent, self._keys_before if silent else ())

    @cached_property
    def _keys_before(self) -> set[_Key]:
        entries = {entry.id: entry for entry in self._before.entries}
        return {_key(each) for judge in JUDGES for each in judge.detect(self._before.grid, entries, ())}

    def _edited(self, edits: Sequence[Edit]) -> EditedCodebase:
        splices = {splice for edit in edits for splice in edit.splices}
        return EditedCodebase(self._project.head, self._project.edited(splices))

    def _entries(self, edits: Sequence[Edit], tests: Collection[str]) -> list[PytestEntry]:
        dependent = [each for each in self._before.evidence if each.beside and each.test in tests]
        tests = [*tests, *(each.entry.id + other for each in dependent for other in each.beside)]
        names = defaultdict(set)
        for test in map(family, tests) if any(edit.at_import for edit in edits) else tests:
            names[entry_id(test)].add(test.partition("::")[2])
        due = (each for each in self._before.entries if isinstance(each, PytestEntry) and each.path in names)
        return [replace(entry, names=tuple(sorted(names[entry.path])), unaffected=()) for entry in due]
