"""Chooses for each test the topologies that it does not take by itself, and how to take it there."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from bot.analysis.changes import definition_texts
from bot.analysis.codebase import Codebase
from bot.analysis.hosts import is_for_several_hosts
from bot.diagnose.reach import is_edited, use_at
from bot.diagnose.signs import (
    group_sizes,
    mocked_size,
    names_used,
    own_code,
    reads_size_of_host,
    sorts_file_names,
    uses_local_rank,
    uses_temporary_folder,
    written_size,
)
from bot.model import Status
from bot.policy import Policy
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.names import is_test_code, words
from bot.probe.protocol import LIFTED, Point
from bot.rules.changed_code import WatchedFunction
from bot.rules.dependence import COLLECTIVE, Need, Use
from bot.run.repeats import ALONE
from bot.run.results import Grid, Row, RunResult, entry_id, family, passing
from bot.run.topology import Topology, layouts, on_hosts, plain, resumptions, telling
from bot.selection.change import Change
from bot.selection.entries import ScriptEntry, Variation

# Hundreds of tests may run one changed line, and each variation starts processes of its own.
TESTS_PER_POINT = 5
# Of the counts with a rank 10, the one that most sizes divide by. It is dear, so few tests are tried.
TWO_DIGITS, TESTS_WITH_TWO_DIGITS = Topology(16), 2
TESTS_AT_PROBE_COUNT = 3
_WANTS_PROCESSES = {name: each.wants_processes for name, each in FRAMEWORKS.items() if each.wants_processes}


class Choice(NamedTuple):
    topologies: Sequence[Topology]
    # A script needs none, as its launch line is filled in for each topology.
    variation: Variation | None = None


class Chooser:
    def __init__(
        self, grid: Grid, change: Change, policy: Policy, functions: Sequence[WatchedFunction], on_gpus: bool
    ) -> None:
        self._grid, self._change, self._policy, self._on_gpus = grid, change, policy, on_gpus
        self._entries = {each.id: each for each in change.selection.entries}
        self._defined = grid.defined
        self._taken = Counter[tuple[Hashable, Point]]()
        self._guesses = self._with_two_digits = self._at_probe_count = 0
        # By test, the literal number of ranks that is replaced.
        self._sizes: dict[str, int] = {}
        # By test, how it was taken to more ranks.
        self._variations: dict[str, Variation] = {}
        self._needs = {
            step.point: max(each.need, each.need_of_class) for each in functions for step in each.steps
        }
        reached = {each.point for result in grid.results for each in result.reached}
        self._not_reached = {
            each.name.rpartition(".")[2]: each.steps[0].point
            for each in functions
            if each.need is Need.RANKS and reached.isdisjoint(step.point for step in each.steps)
        }
        self._changes_hosts = any(each.needs_hosts and not each.is_new for each in functions)
        self._goes_by_hosts = any(each.needs_hosts for each in functions)

    def choose(self, test: str) -> Choice | None:
        entry, counts = self._entries[entry_id(test)], self._policy.counts
        row = {on: result for on, result in self._grid.row(test).items() if on.devices in counts}
        if isinstance(entry, ScriptEntry):
            return self._of_script(entry, row) if passing(row) else None
        choice = None if self._on_gpus else self._of_test(test, row)
        if choice and choice.variation and not choice.variation.is_on_hosts:
            self._variations[test] = choice.variation
        return choice

    def with_wider_group(self, test: str) -> Choice | None:
        """A lifted test with `tp_size=1` leaves each rank alone in that group, however many there are."""
        variation, row = self._variations.get(test), self._grid.row(test)
        lifted = [on.devices for on in passing(row) if on.is_plain and row[on].launch in LIFTED]
        if not variation or not lifted:
            return None
        result = row[Topology(telling(lifted))]
        lone = {word for each in result.reached for word in words(each.lone_group)}
        files = sorted({entry_id(test), *(at.path for at in result.ran if is_test_code(at.path))})
        groups = group_sizes(self._change.head, files, 1) if lone else []
        if not groups or not self._reaches_change([result], Need.RANKS, "wider"):
            return None
        group, count = max(groups, key=lambda name: len(lone & {*words(name)})), telling(lifted)
        return Choice([Topology(count, axes=((group, count),))], replace(variation, is_guess=True))

    def with_two_digits(self, test: str) -> Choice | None:
        """File names that are sorted as text put rank 10 before rank 2."""
        row, variation = self._grid.row(test), self._variations.get(test)
        passed = [row[on] for on in passing(row)]
        # Whoever has lowered the counts may lack the memory for it.
        if self._on_gpus or not 8 <= self._policy.counts[-1] <= 10 or not passed or not self.is_on_base(test):
            return None
        if self._with_two_digits >= TESTS_WITH_TWO_DIGITS or not (variation or passed[-1].count_was_asked):
            return None
        if not sorts_file_names(self._change, passed[-1]):
            return None
        self._with_two_digits += 1
        return Choice([TWO_DIGITS], replace(variation or Variation(_name(test)), is_guess=True))

    def at_probe_count(self, test: str) -> Choice | None:
        """An exchange between pairs of ranks, or along a tree, may hold only for a power of two."""
        size, worlds = self._sizes.get(test), self._own_worlds(test)
        counts = [count for count in self._policy.probes if size and size < count < max(worlds, default=0)]
        if (
            not size
            or not counts
            or self._at_probe_count >= TESTS_AT_PROBE_COUNT
            or not self.is_on_base(test)
        ):
            return None
        if not self._reaches_change([*worlds.values()], Need.RANKS, "probe"):
            return None
        self._at_probe_count += 1
        return Choice(plain(counts[:1]), Variation(_name(test), resized_from=size, is_guess=True))

    def in_groups(self, test: str) -> Choice | None:
        """With `tp_size=2` in a world of 2, the one group is the world. A larger world has several."""
        if not (size := self._sizes.get(test)):
            return None
        own = (each for result in self._grid.row(test).values() for each in result.group_parameters)
        groups = [name for name, value in own if value == size]
        groups += group_sizes(self._change.head, [entry_id(test)], size)
        worlds = {
            count: each for count, each in self._own_worlds(test).items() if count > size and not count % size
        }
        if not groups or not worlds:
            return None
        passed = [*worlds.values()]
        is_due = self._reaches_change(passed, Need.RANKS, "groups")
        if not is_due and not (self.is_on_base(test) and self._takes_a_guess(passed[0])):
            return None
        grouped = Topology(min(worlds), axes=((groups[0], size),))
        return Choice([grouped], Variation(_name(test), resized_from=size, is_guess=True))

    def spawned_on_hosts(self, test: str) -> Choice | None:
        worlds = {count: each for count, each in self._own_worlds(test).items() if each.host_was_asked}
        if not worlds:
            return None
        is_meant = reads_size_of_host(self._change.head, worlds.values())
        found = [on for on in self._hosts(is_meant, [*worlds]) if on.devices in worlds]
        if not found or not self._is_due([*worlds.values()], Need.COUNT, "hosts"):
            return None
        size = self._sizes.get(test, 0)
        return Choice(
            found, Variation(_name(test), resized_from=size * (found[0].devices > size), is_on_hosts=True)
        )

    def _own_worlds(self, test: str) -> dict[int, RunResult]:
        """Gives by count the passes in which the test has started a rank for each of several devices."""
        row, counts = self._grid.row(test), plain(each for each in self._policy.counts if each > 1)
        passed = (on for on in passing(row) if on in counts and not row[on].launch)
        return {on.devices: row[on] for on in passed if on.devices in row[on].ranks}

    def is_on_base(self, test: str) -> bool:
        base, path = self._change.base, entry_id(test)
        old = base and self._entries[path].on_base(base)
        if not base or not old or old.id != path:
            return False
        return path not in base.restored or defines_test(base, test)

    def resumed_alike(self, test: str) -> Choice | None:
        """Saves and resumes on the same devices: on the fewest, on several, and on hosts."""
        entry = self._entries[entry_id(test)]
        if self._on_gpus or not (isinstance(entry, ScriptEntry) and entry.script.resume):
            return None
        passed = passing(self._grid.row(test))
        counts = [on.devices for on in passed if on.is_plain and on.devices in self._policy.counts]
        if len(counts) < 2:
            return None
        spread = (on for on in passed if on.hosts > 1 and not on.own_hash_seeds)
        found = (*plain({counts[0], telling(counts[1:])}), *spread)
        return Choice(sorted(on._replace(saved_on=on.devices) for on in found))

    def _of_script(self, entry: ScriptEntry, row: Row) -> Choice:
        found = layouts(self._policy.counts, entry.script.axes)
        if not self._on_gpus:
            found += resumptions(self._policy.counts) if entry.script.resume else []
            # A new function may be meant for one host, but the base shows whether its script was.
            is_meant = self.is_on_base(entry.test) and (
                self._goes_by_hosts
                or uses_local_rank(self._change)
                or uses_temporary_folder(self._change, row.values())
                or reads_size_of_host(self._change.head, row.values())
            )
            found += self._hosts(is_meant) if can_use_hosts(entry, row) else []
        return Choice(found)

    def _of_test(self, test: str, row: Row) -> Choice | None:
        passed, name = [row[each] for each in passing(row)], _name(test)
        sizes = {size for each in row.values() for size in each.ranks}
        if not passed:
            return self._only_on_hosts(name) if any(map(_wants_processes, row.values())) else None
        if any(each.launch == "ranks" for each in passed):
            return (
                Choice(self._hosts(), Variation(name, "ranks", is_on_hosts=True))
                if self._is_due(passed, Need.COUNT)
                else None
            )
        if len(sizes) == 1 and min(sizes) > 1 and not any(each.seen or each.launch for each in passed):
            return self._resized(test, row, min(sizes))
        if sizes - {1} or any(each.status not in (Status.PASSED, Status.NOT_RUN) for each in row.values()):
            return None
        # A count among its variables may be any setting, but one that it is run with in turn is the ranks'.
        given = max((each.given for each in row[ALONE].reached), default=0) if ALONE in row else 0
        return (
            self._mocked(test, passed, 0 if passed[0].seen else self._own_size(test, passed[0]))
            or self._of_one_process(test, passed, bool(sizes))
            or self._mocked(test, passed, given)
            or self._with_any_count(test, passed[0])
        )

    def _own_size(self, test: str, result: RunResult) -> int:
        """Gives a count that more ranks would not change, as the test is run with it or mocks it."""
        return result.size_parameter or mocked_size(self._change.head, self._defined[test])

    def _only_on_hosts(self, name: str) -> Choice:
        several, most = self._hosts(is_certain=True), self._policy.counts[-1]
        largest = (each._replace(devices=most) for each in several if not most % each.hosts)
        return Choice(sorted({*several, *largest}), Variation(name, "processes", is_on_hosts=True))

    def _resized(self, test: str, row: Row, size: int) -> Choice | None:
        larger = [
            count for count in self._policy.counts if count > size and not self._has_case_at(test, count)
        ]
        if any(row[each].status.is_failure for each in plain(larger) if each in row):
            return None
        self._sizes[test] = size
        return Choice(plain(larger), Variation(_name(test), resized_from=size))

    def _mocked(self, test: str, passed: Sequence[RunResult], size: int) -> Choice | None:
        choice = self._raised(test, size)
        return choice if choice and self._reaches_change(passed, Need.COUNT) else None

    def _with_any_count(self, test: str, result: RunResult) -> Choice | None:
        """Edited code may get its count from a file or under any name, and so not look distributed."""
        if result.seen or self._guesses >= TESTS_PER_POINT:
            return None
        size = result.size_parameter or written_size(self._change.head, entry_id(test), result)
        choice = self._raised(test, size)
        return choice if choice and self._takes_a_guess(result, None) else None

    def _raised(self, test: str, size: int) -> Choice | None:
        larger = plain(count for count in self._policy.counts if count > size > 1)
        variation = Variation(_name(test), resized_from=size, is_guess=True)
        return Choice(larger, variation) if larger and self.is_on_base(test) else None

    def _of_one_process(self, test: str, passed: Sequence[RunResult], has_group: bool) -> Choice | None:
        name, several = _name(test), [count for count in self._policy.counts if count > 1]
        loaded = {each.framework for result in passed for each in result.capabilities}
        if any(each.seen for each in passed) or loaded == _WANTS_PROCESSES.keys():
            return self._on_jax_hosts(test, passed)
        # Lifting multiplies pytest's process, and each copy would start a world of one at the same address.
        if not loaded or not several or (has_group and all(each.stayed_outside_groups for each in passed)):
            return None
        variation = Variation(name, "lifted" if has_group else "joined")
        need = Need.COUNT if self._counts_by_group(passed[0]) else Need.RANKS
        is_due = self._reaches_change(passed, need) or (not has_group and self._may_reach_change(passed[0]))
        # Any function may drive a model that communicates, if the test has made a group for one.
        if is_due or (has_group and (not self._change.base or self._takes_a_guess(passed[0], None))):
            return Choice((ALONE, *plain(several)), variation)
        if self._change.base and self._takes_a_guess(passed[0]):
            return Choice((ALONE, Topology(telling(several))), replace(variation, is_guess=True))
        return None

    def _on_jax_hosts(self, test: str, passed: Sequence[RunResult]) -> Choice | None:
        variation = Variation(_name(test), "processes", is_on_hosts=True)
        if self._is_due(passed, Need.DEVICES):
            return Choice(self._hosts(), variation)
        # Any function may read an array of which a host holds only a part.
        is_guess = passed[-1].count_was_asked and self.is_on_base(test) and self._hosts()
        if is_guess and self._takes_a_guess(passed[-1], Use(Need.DEVICES, acts=True)):
            return Choice(self._hosts(), replace(variation, is_guess=True))
        return None

    def _may_reach_change(self, result: RunResult) -> bool:
        """Whether code that ran names a changed function for ranks, which it may call only in a group."""
        used = names_used(self._change.head, own_code(result)) if self._not_reached else ()
        return self._take([("named", at) for name, at in self._not_reached.items() if name in used])

    def _counts_by_group(self, result: RunResult) -> bool:
        """Whether changed code ran with no count above 1, beside code that asks the process group."""
        if not result.reached or any(each.given > 1 for each in result.reached):
            return False
        return any(use_at(self._change.head, at).need is Need.RANKS for at in own_code(result))

    def _takes_a_guess(self, result: RunResult, use: Use | None = COLLECTIVE) -> bool:
        """Takes a few tests that ran an edited function of whatever kind, and one with `use` if given."""
        own = own_code(result) if self._guesses < TESTS_PER_POINT else []
        is_taken = any(is_edited(self._change, at) for at in own) and (
            use is None or any(use_at(self._change.head, at) == use for at in own)
        )
        self._guesses += is_taken
        return is_taken

    def _is_due(self, passed: Sequence[RunResult], need: Need, way: str = "") -> bool:
        """Whether to try it on several hosts: it runs changed code, or the user names it and hosts."""
        is_named = self._change.named is not None and bool(self._policy.hosts)
        return is_named or self._reaches_change(passed, need, way)

    def _reaches_change(self, passed: Sequence[RunResult], need: Need, way: str = "") -> bool:
        points = {each.point for result in passed for each in result.reached}
        return self._take([(way or need, at) for at in points if self._needs.get(at, Need.NOTHING) >= need])

    def _take(self, keys: Sequence[tuple[Hashable, Point]]) -> bool:
        """Takes a test unless each of these has had enough."""
        if not any(self._taken[key] < TESTS_PER_POINT for key in keys):
            return False
        self._taken.update(keys)
        return True

    def _has_case_at(self, test: str, count: int) -> bool:
        """Whether the same function has a parameter for that many ranks."""
        return any(count in each.ranks for each in self._grid.runs[Topology(count)].cases_of(test))

    def _hosts(self, is_certain: bool = False, counts: Sequence[int] = ()) -> list[Topology]:
        hosts = self._policy.hosts
        if not hosts and (
            is_certain or self._changes_hosts or self._change.head.shared(is_for_several_hosts)
        ):
            hosts = (2,)
        return on_hosts(counts or self._policy.counts, hosts)


def defines_test(commit: Codebase, test: str) -> bool:
    return family(test).rpartition("::")[2] in commit.shared(definition_texts, entry_id(test))


def can_use_hosts(entry: ScriptEntry, row: Row) -> bool:
    line = entry.script.line
    return bool(line.launcher) or (line.is_python and any(row[on].seen for on in passing(row)))


def _name(test: str) -> str:
    return test.partition("::")[2]


def _wants_processes(result: RunResult) -> bool:
    said = result.failure.summary if result.failure else result.skip_reason
    return any(re.search(_WANTS_PROCESSES.get(each.framework, "(?!)"), said) for each in result.capabilities)
