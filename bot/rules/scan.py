"""Applies every rule to the functions of one commit, file by file."""

import ast
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import cast

from bot.analysis.codebase import BaseCodebase, Codebase, Unreadable
from bot.analysis.resolver import Lookup, ModuleRef
from bot.analysis.syntax import Def, span, statements_around
from bot.model import Location
from bot.probe.names import is_test_code
from bot.rules.bypassed_wrapper import bypassed_wrapper
from bot.rules.cache import BaseFileCache, FileCache, FunctionResult, digest_of
from bot.rules.cpu_tensor_collective import cpu_tensor_collective
from bot.rules.dropped_remainder import dropped_remainder
from bot.rules.evidence import StaticEvidence
from bot.rules.first_hosts_device import first_hosts_device
from bot.rules.fixed_override import fixed_override
from bot.rules.flow import Program, Trace
from bot.rules.flow.terms import FunctionRef
from bot.rules.global_rank_device import global_rank_device
from bot.rules.group_root import group_root
from bot.rules.host_count import host_count
from bot.rules.literal_on_mesh import literal_on_mesh
from bot.rules.local_offset import local_offset
from bot.rules.lone_collective import lone_collective
from bot.rules.lone_skip import lone_skip
from bot.rules.missing_on_ranks import missing_on_ranks
from bot.rules.relevance import is_relevant
from bot.rules.rounded_to_zero import rounded_to_zero
from bot.rules.shared_removal import shared_removal
from bot.rules.shuffle_by_rank import shuffle_by_rank
from bot.rules.unbound_device import unbound_device
from bot.rules.unshuffled_epochs import unshuffled_epochs
from bot.rules.untracked_reduction import untracked_reduction
from bot.rules.wrapped_model import wrapped_model

_RULES_FOR_TESTS = (
    dropped_remainder,
    fixed_override,
    literal_on_mesh,
    rounded_to_zero,
    unbound_device,
    lone_collective,
)
# The others look for what a test may do on purpose, or safely on its one host. If two rules report one line
# for one kind, the earlier one wins.
RULES: tuple[Callable[[Program, Trace, Sequence[int]], Iterable[StaticEvidence]], ...] = (
    global_rank_device,
    *_RULES_FOR_TESTS,
    host_count,
    first_hosts_device,
    group_root,
    untracked_reduction,
    cpu_tensor_collective,
    wrapped_model,
    missing_on_ranks,
    unshuffled_epochs,
    shuffle_by_rank,
    local_offset,
    shared_removal,
    lone_skip,
    bypassed_wrapper,
)


class _WatchedProgram:
    """Wraps the program to note whether a rule looked beyond its trace. Such a result cannot be cached."""

    def __init__(self, program: Program) -> None:
        self._program, self.was_used = program, False

    def __getattr__(self, name: str) -> object:
        self.was_used = True
        return getattr(self._program, name)


def _shared_results(codebase: Codebase) -> dict[object, FunctionResult]:
    return {}


class CommitScan:
    def __init__(self, codebase: Codebase, counts: Sequence[int], deadline: float) -> None:
        self.codebase, self.counts, self._deadline = codebase, tuple(counts), deadline
        self.program = codebase.shared(Program)
        # For each file that was not read to its end, the reason.
        self.gaps: dict[str, str] = {}
        self.evidence = cache(self._scan_file)
        self.places = cache(lambda path: {found.location for found in self.evidence(path)})
        self.places_by_identity = cache(self._group_by_identity)
        self._results = codebase.shared(_shared_results)
        self.cached: Callable[[str], FileCache | BaseFileCache]
        self.cached = cache(lambda path: FileCache(codebase, path, self.counts))

    def results(self, path: str) -> Iterator[tuple[FunctionRef, FunctionResult | None]]:
        with suppress(Unreadable):
            yield from ((f, self._known(path, f)) for f in self.program.functions(path))

    def identity(self, found: StaticEvidence) -> tuple[object, ...]:
        """Identifies evidence in a way that survives moved lines and a renamed file."""
        around = statements_around(self.codebase.tree(found.location.path), found.location.line)
        return found.kind, found.size, *(node.name for node in around if isinstance(node, Def | ast.ClassDef))

    def _known(self, path: str, function: FunctionRef | None) -> FunctionResult | None:
        return self._results.get((function or path, self.counts)) or self.cached(path).load(function)

    def _functions_to_scan(self, path: str) -> Iterable[FunctionRef]:
        return self.program.functions(path)

    def _group_by_identity(self, path: str) -> dict[object, list[Location]]:
        places: dict[object, list[Location]] = defaultdict(list)
        for found in self.evidence(path):
            places[self.identity(found)].append(found.location)
        return places

    def _scan_file(self, path: str) -> list[StaticEvidence]:
        try:
            self._check_time()
            if self.cached(path).is_clean:
                return []
            functions = [None, *self._functions_to_scan(path)]
        except Unreadable as error:
            self.gaps[path] = str(error)
            return []
        due = functions if is_relevant(self.codebase, path) else ()
        results = {function: self._result(path, function) for function in due}
        self.cached(path).store(results)
        return [found for result in results.values() if result for found in result.evidence]

    def _result(self, path: str, function: FunctionRef | None) -> FunctionResult | None:
        try:
            if not (result := self._known(path, function)):
                self._check_time()
                result = self._results[function or path, self.counts] = self._apply(path, function)
        except Unreadable as error:
            self.gaps.setdefault(path, str(error))
            return None
        return result

    def _apply(self, path: str, function: FunctionRef | None) -> FunctionResult:
        trace, watched = self.program.trace(path, function), _WatchedProgram(self.program)
        rules = _RULES_FOR_TESTS if is_test_code(path) else RULES
        found = (each for rule in rules for each in rule(cast(Program, watched), trace, self.counts))
        lines = span(function.node) if function else range(0)
        evidence = [replace(each, traced_in=path, traced=lines) for each in found]
        lookups = None if watched.was_used else [segment.lookups for segment in trace.segments]
        return FunctionResult(evidence, lookups, len(trace.segments[-1].terms))

    def _check_time(self) -> None:
        if time.monotonic() >= self._deadline:
            raise Unreadable("the rules ran out of time before they had read all of it")


class BaseScan(CommitScan):
    """Scans the base commit. It skips a function that is clean now, if the change touched nothing it uses."""

    def __init__(self, base: BaseCodebase, head: CommitScan, deadline: float) -> None:
        super().__init__(base, head.counts, deadline)
        self.base, self._head = base, head
        self._changed_files = base.restored | {file.path for file in base.diff}
        self.cached = self._base_cache = cache(lambda path: BaseFileCache(base, path, self.counts))

    def cost(self, path: str) -> int:
        """Estimates the number of terms that scanning the file would take."""
        return sum(result.terms for _, result in self._may_differ(path) if result)

    def _functions_to_scan(self, path: str) -> Iterable[FunctionRef]:
        functions = self.program.functions(path)
        if (lines := self._base_cache(path).open_lines) is not None:
            return [function for function in functions if function.node.lineno in lines]
        names = {function.name for function, _ in self._may_differ(path)}
        return [each for each in functions if each.name in names or self._has_changed((path, each.name))]

    def _may_differ(self, path: str) -> Iterator[tuple[FunctionRef, FunctionResult | None]]:
        for function, result in self._head.results(path):
            lookups = result.lookups if result and not result.evidence else None
            if lookups is None or any(map(self._has_changed, {(path, function.name)}.union(*lookups))):
                yield function, result

    def _has_changed(self, lookup: Lookup) -> bool:
        if not isinstance(lookup, ModuleRef) and lookup[0] not in self._changed_files:
            return False
        return self.base.shared(digest_of, lookup) != self.base.head.shared(digest_of, lookup)
