"""Takes tests and scripts where they do not go by themselves: to more ranks, to hosts and to layouts."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bot.analysis.codebase import Codebase
from bot.analysis.hosts import is_for_several_hosts
from bot.diagnose.judges.differences import changes
from bot.diagnose.own_size import is_projects_fault
from bot.diagnose.reach import points_of
from bot.model import Status, counted
from bot.policy import Policy
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.protocol import Point
from bot.rules.changed_code import WatchedFunction
from bot.rules.dependence import Need
from bot.run.failure import at_last
from bot.run.repeats import ALONE
from bot.run.requests import Mode, RunPlan, RunRequest, requests_by_test
from bot.run.results import Grid, Row, Run, RunResult, entry_id, not_run, passing, with_recording
from bot.run.topology import Topology, layouts, on_hosts, plain, resumptions
from bot.selection.change import Change
from bot.selection.entries import Entry, PytestEntry, ScriptEntry, Variation

# Hundreds of tests may run one changed line, and each variation starts processes of its own.
TESTS_PER_POINT = 5
_WANTS_PROCESSES = {name: each.wants_processes for name, each in FRAMEWORKS.items() if each.wants_processes}


class Variations:
    """Changes the grid in place."""

    def __init__(
        self, grid: Grid, change: Change, policy: Policy, functions: Sequence[WatchedFunction], on_gpus: bool
    ) -> None:
        self._grid, self._change, self._policy, self._on_gpus = grid, change, policy, on_gpus
        self._functions, self._taken = functions, Counter[tuple[Need, Point]]()
        self._needs = {
            step.point: max(each.need, each.need_of_class) for each in functions for step in each.steps
        }
        self._entries = {each.id: each for each in change.selection.entries}
        self._variations: dict[str, Variation] = {}

    def plan(self) -> RunPlan[list[Entry]]:
        """Gives the entries, which now know how their tests were varied."""
        due = {test: found for test in self._grid.defined if (found := self._topologies(test))}
        for test, variation in self._variations.items():
            entry = self._entries[entry_id(test)]
            self._entries[entry.id] = replace(entry, variations=(*entry.variations, variation))
        if due:
            watched = points_of(self._functions)
            varied = yield [replace(each, watched=watched) for each in self._requests(due, self._change.head)]
            failed = {test: found for test in due if (found := [*self._failures(test, varied)])}
            on_base = yield from self._on_base(failed)
            for test in due:
                self._take(test, varied.row(test), on_base.row(test))
        return list(self._entries.values())

    def _topologies(self, test: str) -> Sequence[Topology]:
        entry, row, counts = self._entries[entry_id(test)], self._grid.row(test), self._policy.counts
        row = {on: result for on, result in row.items() if on.devices in counts}
        passed = [row[each] for each in passing(row)]
        if isinstance(entry, ScriptEntry):
            resumed = resumptions(counts) if entry.script.resume and not self._on_gpus else []
            others = [*layouts(counts, entry.script.axes), *resumed, *self._script_hosts(entry, passed)]
            return others if passed else ()
        if self._on_gpus:
            return ()
        name, sizes = test.partition("::")[2], {size for each in row.values() for size in each.ranks}
        found: tuple[Variation, Sequence[Topology]] | None = None
        if not passed:
            if any(map(_wants_processes, row.values())):
                several = self._hosts(is_certain=True)
                largest = (
                    each._replace(devices=n) for each in several for n in counts[-1:] if not n % each.hosts
                )
                found = Variation(name, "processes"), sorted({*several, *largest})
        elif any(each.launch == "ranks" for each in passed):
            found = (Variation(name, "ranks"), self._hosts()) if self._is_due(passed, Need.COUNT) else None
        elif len(sizes) == 1 and min(sizes) > 1 and not any(each.seen or each.launch for each in passed):
            larger = [count for count in counts if count > min(sizes) and not self._has_case_at(test, count)]
            is_literal = not any(row[each].status.is_failure for each in plain(larger) if each in row)
            found = (Variation(name, resized_from=min(sizes)), plain(larger)) if is_literal else None
        elif sizes <= {1} and len(passed) + sum(
            each.status is Status.NOT_RUN for each in row.values()
        ) == len(row):
            found = self._of_one_process(name, passed, bool(sizes))
        if found and found[1]:
            self._variations[test] = found[0]
        return found[1] if found else ()

    def _of_one_process(
        self, name: str, passed: Sequence[RunResult], has_group: bool
    ) -> tuple[Variation, Sequence[Topology]] | None:
        loaded = {each.framework for result in passed for each in result.capabilities}
        if any(each.seen for each in passed) or loaded == _WANTS_PROCESSES.keys():
            is_due = self._is_due(passed, Need.DEVICES)
            return (Variation(name, "processes"), self._hosts()) if is_due else None
        # Lifting multiplies pytest's process, and each copy would start a world of one at the same address.
        if has_group and all(each.stayed_outside_groups for each in passed):
            return None
        if loaded and (self._reaches_change(passed, Need.RANKS) or (has_group and not self._change.base)):
            several = plain(count for count in self._policy.counts if count > 1)
            return Variation(name, "lifted" if has_group else "joined"), (ALONE, *several) if several else ()
        return None

    def _is_due(self, passed: Sequence[RunResult], need: Need) -> bool:
        """Whether to try it on several hosts: it runs changed code, or the user names it and hosts."""
        is_named = self._change.named is not None and bool(self._policy.hosts)
        return is_named or self._reaches_change(passed, need)

    def _reaches_change(self, passed: Sequence[RunResult], need: Need) -> bool:
        points = {each.point for result in passed for each in result.reached}
        keys = [(need, point) for point in points if self._needs.get(point, Need.NOTHING) >= need]
        if not any(self._taken[key] < TESTS_PER_POINT for key in keys):
            return False
        self._taken.update(keys)
        return True

    def _has_case_at(self, test: str, count: int) -> bool:
        """Whether the same function has a parameter for that many ranks."""
        function, results = test.partition("[")[0] + "[", self._grid.runs[Topology(count)].tests
        return any(count in each.ranks for other, each in results.items() if other.startswith(function))

    def _hosts(self, is_certain: bool = False) -> list[Topology]:
        hosts = self._policy.hosts
        if not hosts and (is_certain or self._change.head.shared(is_for_several_hosts)):
            hosts = (2,)
        return on_hosts(self._policy.counts, hosts)

    def _script_hosts(self, entry: ScriptEntry, passed: Sequence[RunResult]) -> list[Topology]:
        line = entry.script.line
        if self._on_gpus or line.launcher or (line.is_python and any(each.seen for each in passed)):
            return [] if self._on_gpus else self._hosts()
        for topology in on_hosts(self._policy.counts, self._policy.hosts):
            why = "several hosts need torchrun, accelerate launch, deepspeed, or python with JAX"
            self._grid.runs.setdefault(topology, Run()).tests[entry.test] = replace(not_run(why), gap=False)
        return []

    def _requests(self, due: Mapping[str, Sequence[Topology]], commit: Codebase) -> list[RunRequest]:
        return requests_by_test(self._entries.values(), due, commit, Mode.VARIED)

    def _failures(self, test: str, varied: Grid) -> Iterator[Topology]:
        return (on for on, result in varied.row(test).items() if result.status.is_failure and on != ALONE)

    def _on_base(self, failed: Mapping[str, Sequence[Topology]]) -> RunPlan[Grid]:
        """A test that the change has edited may have been for any size before."""
        base = self._change.base
        edited = {file.path for file in base.diff} if base else set()
        due = {
            test: topologies
            for test, topologies in failed.items()
            if base and entry_id(test) not in edited and self._entries[entry_id(test)].on_base(base)
        }
        return (yield self._requests(due, base)) if base and due else Grid()

    def _take(self, test: str, row: Row, on_base: Row) -> None:
        entry, variation, old_row = (
            self._entries[entry_id(test)],
            self._variations.get(test),
            self._grid.row(test),
        )
        is_lifted = bool(variation and variation.launch in ("lifted", "joined"))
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
        for topology, new in row.items():
            if topology.is_plain and topology.devices not in new.ranks and not new.gap:
                continue
            is_regression = topology in passing(on_base) and (
                not topology.is_plain or topology.devices in on_base[topology].ranks
            )
            if new.status.is_failure and not is_regression and not self._is_evident(variation, new, alone):
                new = _excused(new, entry, topology, variation)
            run = self._grid.runs.setdefault(topology, Run())
            run.defined[test] = next(
                each.defined[test] for each in self._grid.runs.values() if test in each.defined
            )
            run.tests[test] = with_recording(new, old_row.get(topology), _has_changed(old_row, topology))

    def _add_why(self, test: str, old_row: Row, row: Row) -> None:
        """Says that it was tried on several hosts, lest the user be told only that it needs them."""
        for topology, failure in [(on, each.failure) for on, each in row.items() if each.failure][-1:]:
            more = f"on {topology} it fails with {failure.summary}{at_last(failure.frames)}"
            for on, old in old_row.items():
                if old.why:
                    self._grid.runs[on].tests[test] = replace(old, why=f"{old.why.rstrip('.')}; {more}")

    def _is_evident(self, variation: Variation | None, result: RunResult, alone: RunResult | None) -> bool:
        if variation and self._change.base and self._change.named is None and not result.reached:
            return False
        is_sliced = bool(alone and result.weights < alone.weights)
        return is_projects_fault(result, variation, self._change.head, is_sliced, bool(self._policy.hosts))


def _has_changed(row: Row, on: Topology) -> bool:
    """Whether the test's own ranks give other values there, as when they divide by the number of GPUs."""
    return on in row and any(any(changes(row[first], row[on], first, on)) for first in passing(row)[:1])


def _wants_processes(result: RunResult) -> bool:
    said = result.failure.summary if result.failure else result.skip_reason
    return any(re.search(_WANTS_PROCESSES.get(each.framework, "(?!)"), said) for each in result.capabilities)


def _excused(
    result: RunResult, entry: PytestEntry, topology: Topology, variation: Variation | None
) -> RunResult:
    if isinstance(entry, ScriptEntry):
        what = "this layout" if topology.axes else "to resume there" if topology.saved_on else "several hosts"
        why = f"the project refuses {what}"
    elif variation and topology.is_plain:
        why = f"it holds only for {counted(variation.resized_from or 1, 'rank')}"
    else:
        why = "it holds only on other topologies"
    return excused(result, why, is_quoted=isinstance(entry, ScriptEntry))


def excused(result: RunResult, why: str, is_quoted: bool = False) -> RunResult:
    if failure := result.failure:
        why += f": {failure.summary if is_quoted else failure.name}{at_last(failure.frames)}"
    return replace(result, status=Status.NOT_RUN, why=why, failure=None)
