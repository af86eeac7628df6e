"""Runs tests and scripts on more ranks, on hosts and at layouts, and decides which of the results count."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from bot.analysis.codebase import Codebase
from bot.diagnose.base import with_old_library, with_old_tests
from bot.diagnose.evidence import Evidence
from bot.diagnose.judges.differences import changes
from bot.diagnose.own_size import is_projects_fault, is_refusal, is_wrong_value, may_need_one_host
from bot.diagnose.reach import is_edited, points_of
from bot.diagnose.siblings import passing_siblings, with_same_check
from bot.diagnose.signs import own_code
from bot.diagnose.variation_choice import Choice, Chooser, can_use_hosts
from bot.model import Level, Status, counted
from bot.policy import Policy
from bot.probe.names import is_test_code
from bot.probe.protocol import LIFTED
from bot.rules.changed_code import WatchedFunction
from bot.run.failure import at_last
from bot.run.repeats import ALONE
from bot.run.requests import Mode, RunPlan, RunRequest, requests_by_test
from bot.run.results import Grid, Row, Run, RunResult, entry_id, family, not_run, passing, with_recording
from bot.run.topology import Topology, on_hosts
from bot.selection.change import Change
from bot.selection.entries import Entry, PytestEntry, ScriptEntry, Variation

_SPAWNED = "The test starts its ranks on one host. They were given the local ranks and sizes of several."


class Variations:
    """Changes the grid in place."""

    def __init__(
        self, grid: Grid, change: Change, policy: Policy, functions: Sequence[WatchedFunction], on_gpus: bool
    ) -> None:
        self._grid, self._change, self._policy, self._on_gpus = grid, change, policy, on_gpus
        self._functions, self._chooser = functions, Chooser(grid, change, policy, functions, on_gpus)
        self._entries = {each.id: each for each in change.selection.entries}

    def plan(self) -> RunPlan[list[Entry]]:
        """Gives the entries, which now know how their tests were varied."""
        self._note_hosts_left_out()
        yield from self._try(self._chooser.choose, self._grid.defined)
        # These go by the numbers of ranks with which a test has then passed.
        runs = self._grid.runs.values()
        with_ranks = {test for run in runs for test, result in run.tests.items() if result.ranks}
        chooser = self._chooser
        for choose in (
            chooser.in_groups,
            chooser.with_wider_group,
            chooser.spawned_on_hosts,
            chooser.at_probe_count,
        ):
            yield from self._try(choose, filter(with_ranks.__contains__, self._grid.defined))
        yield from self._try(chooser.with_two_digits, self._grid.defined)
        yield from self._try(chooser.resumed_alike, self._grid.defined)
        return list(self._entries.values())

    def _try(self, choose: Callable[[str], Choice | None], tests: Iterable[str]) -> RunPlan[None]:
        chosen = {test: each for test in _in_turns(tests) if (each := choose(test)) and each.topologies}
        if not chosen:
            return
        for test, (_, variation) in chosen.items():
            entry = self._entries[entry_id(test)]
            self._entries[entry.id] = replace(
                entry, variations=(*entry.variations, *filter(None, [variation]))
            )
        due, watched = {test: each.topologies for test, each in chosen.items()}, points_of(self._functions)
        varied = yield [replace(each, watched=watched) for each in self._requests(due, self._change.head)]
        on_base = yield from self._on_base(due, varied)
        for test, (_, variation) in chosen.items():
            if variation and variation.is_guess:
                self._take_guess(test, variation, varied, on_base.row(test))
            elif variation and variation.is_on_hosts and not variation.launch:
                self._take_spawned(test, varied.row(test), on_base.row(test))
            elif not _never_resumes(varied.row(test)):
                self._take(test, variation, varied, on_base.row(test))

    def _note_hosts_left_out(self) -> None:
        why = "several hosts need torchrun, accelerate launch, deepspeed, or python with JAX"
        for entry in (each for each in self._entries.values() if isinstance(each, ScriptEntry)):
            row = self._grid.row(entry.test)
            if passing(row) and not self._on_gpus and not can_use_hosts(entry, row):
                for on in on_hosts(self._policy.counts, self._policy.hosts):
                    self._grid.runs.setdefault(on, Run()).tests[entry.test] = replace(not_run(why), gap=False)

    def _requests(self, due: Mapping[str, Sequence[Topology]], commit: Codebase) -> list[RunRequest]:
        return requests_by_test(self._entries.values(), due, commit, Mode.VARIED)

    def _failures(self, test: str, varied: Grid) -> Iterator[Topology]:
        return (on for on, result in varied.row(test).items() if result.status.is_failure and on != ALONE)

    def _on_base(self, tests: Iterable[str], varied: Grid) -> RunPlan[Grid]:
        """Gives the base's results where the tests failed, but for passes that say nothing of the library."""
        base, failed = self._change.base, {test: [*self._failures(test, varied)] for test in tests}
        due = {test: each for test, each in failed.items() if each and self._chooser.is_on_base(test)}
        if not base or not due:
            return Grid()
        grid = yield self._requests(due, base)
        # The edit to a test may be what ties it to one size, so its old text must fail on the new library.
        edited = {test: passing(grid.row(test)) for test in due if entry_id(test) in base.restored}
        old_tests, old_library = with_old_tests(base), with_old_library(base)
        mixed = (yield self._requests(edited, old_tests)) if any(edited.values()) else Grid()

        def old_text(test: str, on: Topology) -> RunResult:
            return mixed.row(test).get(on) or not_run("its old text did not run")

        unlike = {
            test: [
                on
                for on in own
                if _where(old_text(test, on), old_tests) != _where(varied.row(test)[on], base.head)
            ]
            for test, own in edited.items()
        }
        # Or else its new text must pass on the old library.
        is_due = any(unlike.values()) and old_library.diff
        swapped = (yield self._requests(unlike, old_library)) if is_due else Grid()
        for test, topologies in unlike.items():
            for on in topologies:
                new, old = swapped.row(test).get(on), old_text(test, on)
                if not (new and _is_sound(new) and new.ranks == grid.row(test)[on].ranks):
                    grid.runs[on].tests[test] = old if old.gap else RunResult(status=Status.NOT_RUN)
        return grid

    def _take(self, test: str, variation: Variation | None, varied: Grid, on_base: Row) -> None:
        entry, old_row, row = self._entries[entry_id(test)], self._grid.row(test), varied.row(test)
        is_lifted = bool(variation and variation.launch in LIFTED)
        alone = row.pop(ALONE, None) if is_lifted else None
        if alone and alone.status is not Status.PASSED and not alone.gap:
            return
        if alone and not alone.gap and ALONE in old_row:
            # The other counts are compared with it, so it needs their seeds and their group.
            self._grid.runs[ALONE].tests[test] = with_recording(alone, old_row[ALONE])
        if not passing(old_row):
            # It is written for several processes. What it did as one says nothing, unless those fail too.
            if not passing(row) and not passing(on_base):
                self._add_why(test, old_row, row)
                return
            for topology in old_row:
                self._grid.runs[topology].tests.pop(test, None)
        if variation and variation.resized_from and any(on.devices in new.ranks for on, new in row.items()):
            # These only say that it was never tried at another size.
            for topology in (on for on, old in old_row.items() if old.status is Status.NOT_RUN and old.ranks):
                self._grid.runs[topology].tests[test] = replace(old_row[topology], why="")
        sizes = [on.devices for on in passing(row) if on.is_plain and on.devices in row[on].ranks]
        for topology, new in row.items():
            if topology.is_plain and topology.devices not in new.ranks and not new.gap:
                continue
            is_regression = _is_sound(on_base.get(topology)) and (
                not topology.is_plain or topology.devices in on_base[topology].ranks
            )
            if new.status.is_failure and not is_regression:
                passes_on = max((count for count in sizes if count < topology.devices), default=0)
                if not self._is_evident(
                    variation, new, alone, passes_on, _case_passes(test, varied, topology)
                ):
                    why, old = _why_excused(entry, topology, variation, passes_on), on_base.get(topology)
                    new = self._by_sibling(test, topology, varied) or self._excused(
                        new, why, old, isinstance(entry, ScriptEntry)
                    )
            self._grid.put(
                test, topology, with_recording(new, old_row.get(topology), _has_changed(old_row, topology))
            )

    def _by_sibling(self, test: str, on: Topology, varied: Grid) -> RunResult | None:
        """Keeps the failure of a new test that runs changed code, if a test like it holds there."""
        result, head = varied.row(test)[on], self._change.head
        failure = result.failure
        if (
            not failure
            or not failure.frames
            or self._chooser.is_on_base(test)
            or not self._runs_change(result)
        ):
            return None
        last = failure.frames[-1]
        if on.axes:
            is_projects = not is_test_code(last.path) and not is_refusal(head, last)
            is_in_change = is_projects and is_edited(self._change, last)
            other = next(passing_siblings(test, on, varied), "") if is_in_change else ""
        else:
            is_checked = on.is_plain and last.path == entry_id(test) and is_wrong_value(result)
            other = with_same_check(test, last, on, varied, head) if is_checked else ""
        return replace(result, sibling=other) if other else None

    def _runs_change(self, result: RunResult) -> bool:
        return bool(result.reached) or any(is_edited(self._change, at) for at in own_code(result))

    def _excused(self, result: RunResult, why: str, on_base: RunResult | None, is_quoted: bool) -> RunResult:
        """Only the base could show that changed code is not at fault, and it does not have this test."""
        failure = result.failure
        if (
            failure
            and not on_base
            and may_need_one_host(failure, self._change.head)
            and any(is_edited(self._change, at) for at in failure.frames if not is_test_code(at.path))
        ):
            return replace(excused(result, "changed code reads an array of other hosts", None), gap=True)
        return excused(result, why, on_base, is_quoted)

    def _take_guess(self, test: str, variation: Variation, varied: Grid, on_base: Row) -> None:
        old_row, row = self._grid.row(test), varied.row(test)
        if ALONE in row and len(passing(row)) == len(row):
            # It was lifted and holds there, so its values can be compared.
            self._take(test, variation, varied, on_base)
            return
        row.pop(ALONE, None)
        for on in (on for on in self._failures(test, varied) if on.axes and variation.resized_from):
            if kept := self._by_sibling(test, on, varied):
                self._grid.put(test, on, with_recording(kept, None))
        broken = [on for on, new in row.items() if new.status.is_failure and _is_sound(on_base.get(on))]
        has_own_size = (variation.resized_from or variation.launch) and not variation.is_on_hosts
        for on, old in old_row.items() if broken and has_own_size else ():
            # Its pass there was at its own size.
            if on.devices > max(1, variation.resized_from) and not old.is_varied and on not in passing(row):
                self._grid.put(test, on, replace(old, status=Status.NOT_RUN, why=""))
        for on in broken:
            self._grid.put(test, on, with_recording(row[on], old_row.get(on), keeps_old=True))
        for on in (on for on in passing(row) if on.axes and on.devices in row[on].ranks):
            # Its values may rightly change with the groups, so only what ran there is kept.
            seen = {name: getattr(row[on], name) for name in ("ranks", "launch", "ran", "reached")}
            self._grid.put(test, on, RunResult(status=Status.PASSED, is_varied=True, **seen))

    def _take_spawned(self, test: str, row: Row, on_base: Row) -> None:
        """The test may tell its ranks of one host in other ways too, so only the base can judge a failure."""
        for on, new in row.items():
            old = on_base.get(on)
            # Code that has only now come to look for its host rightly fails a test that is written for one.
            if new.status.is_failure and not (
                old and _is_sound(old) and (old.host_was_asked or not _fails_in_test(new))
            ):
                new = excused(new, "it may hold only on one host", old)
            if on.devices in new.ranks or new.status is not Status.PASSED:
                self._grid.put(test, on, with_recording(new, None))

    def _add_why(self, test: str, old_row: Row, row: Row) -> None:
        """Says that it was tried on several hosts, lest the user be told only that it needs them."""
        for topology, failure in [(on, each.failure) for on, each in row.items() if each.failure][-1:]:
            more = f"on {topology} it fails with {failure.summary}{at_last(failure.frames)}"
            for on, old in old_row.items():
                if old.why:
                    self._grid.runs[on].tests[test] = replace(old, why=f"{old.why.rstrip('.')}; {more}")

    def _is_evident(
        self,
        variation: Variation | None,
        result: RunResult,
        alone: RunResult | None,
        passes_on: int,
        case_passes: bool,
    ) -> bool:
        if variation and self._change.base and self._change.named is None and not self._runs_change(result):
            return False
        is_sliced = bool(alone and result.weights < alone.weights)
        head, wants_hosts = self._change.head, bool(self._policy.hosts)
        return is_projects_fault(result, variation, head, is_sliced, wants_hosts, passes_on, case_passes)


def _never_resumes(row: Row) -> bool:
    """If a script cannot resume even on the fewest devices, no count is at fault."""
    return bool(row) and min(row).resumes_itself and min(row) not in passing(row)


def _in_turns(tests: Iterable[str]) -> list[str]:
    """Only a few tests are taken for each line, and those must not all be cases of one function."""
    cases = defaultdict(list)
    for test in tests:
        cases[family(test)].append(test)
    return [test for turn in zip_longest(*cases.values()) for test in turn if test]


def on_spawned_hosts(evidence: Evidence, grid: Grid) -> Evidence:
    """Says what was done. The test's own assertions may be about one host."""
    result = grid.row(evidence.test).get(evidence.example) if evidence.example.hosts > 1 else None
    if not result or result.launch or not result.is_varied or isinstance(evidence.entry, ScriptEntry):
        return evidence
    level = Level.WARNING if _fails_in_test(result) else evidence.level_if_regression
    return replace(evidence, hints=(*evidence.hints, _SPAWNED), level_if_regression=level)


def _fails_in_test(result: RunResult) -> bool:
    return bool(result.failure and all(is_test_code(at.path) for at in result.failure.frames[-1:]))


def _case_passes(test: str, varied: Grid, on: Topology) -> bool:
    """Whether the test's function passes there with other parameters."""
    cases = varied.runs[on].cases_of(test)
    return any(each.status is Status.PASSED and on.devices in each.ranks for each in cases)


def _where(result: RunResult, commit: Codebase) -> tuple[str, ...]:
    """Gives a failure's name and the text of its line."""
    failure = result.failure if result.status.is_failure else None
    return (
        (failure.name, *(commit.line(at.path, at.line).strip() for at in failure.frames[-1:]))
        if failure
        else ()
    )


def _is_sound(on_base: RunResult | None) -> bool:
    return bool(on_base and on_base.status is Status.PASSED and not on_base.is_by_chance)


def _has_changed(row: Row, on: Topology) -> bool:
    """Whether the test's own ranks give other values there, as when they divide by the number of GPUs."""
    return on in row and any(any(changes(row[first], row[on], first, on)) for first in passing(row)[:1])


def _why_excused(entry: PytestEntry, topology: Topology, variation: Variation | None, passes_on: int) -> str:
    if isinstance(entry, ScriptEntry):
        what = "this layout" if topology.axes else "to resume there" if topology.saved_on else "several hosts"
        return f"the project refuses {what}"
    if variation and topology.is_plain:
        most = counted(passes_on or variation.resized_from or 1, "rank")
        return f"it holds only for {'up to ' * bool(passes_on)}{most}"
    return "it holds only on other topologies"


def excused(result: RunResult, why: str, on_base: RunResult | None, is_quoted: bool = False) -> RunResult:
    """Takes back what only the base could have made a finding. If that was not run, it leaves a gap."""
    if on_base and on_base.gap:
        why = f"it differs, and the base could not be asked ({on_base.why})"
    if failure := result.failure:
        why += f": {failure.summary if is_quoted else failure.name}{at_last(failure.frames)}"
    return replace(result, status=Status.NOT_RUN, why=why, failure=None, gap=bool(on_base and on_base.gap))
