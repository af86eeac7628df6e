"""Joins rules and runs: a rule may move evidence to its cause, and a run may settle a rule's suspicion."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.syntax import def_around, span, statements_around
from bot.diagnose.evidence import Evidence
from bot.diagnose.judges.losses import LostData
from bot.diagnose.judges.training.evidence import TrainingEvidence
from bot.diagnose.judges.training.samples import LostSamples
from bot.diagnose.static import RuleResults
from bot.model import Kind, Location, Status
from bot.probe.names import is_rank, is_test_code
from bot.rules import division_among
from bot.rules.evidence import StaticEvidence
from bot.run.results import Grid, RunResult

_ASSERTION_HELPER = re.compile(
    r"^(?!test).*(assert|check|expect|verify|compare|close|equal|same)", re.IGNORECASE
)
_SEEDING = re.compile(r"(seed|random|rng|key|fold_in)\w*(\(| \+?=)", re.IGNORECASE)
_OF_RANKS = (Kind.HANG, Kind.DEVICE_BINDING)
# By file and first line, the tests that ran each function.
_TestsByFunction = dict[str, dict[int, set[str]]]


def place_evidence(
    found: Sequence[Evidence], rules: RuleResults, grid: Grid, head: Codebase
) -> tuple[list[Evidence], list[StaticEvidence]]:
    """Moves evidence to the lines that the rules point at, and gives the suspicions that no run settled."""
    suspicions = [*rules.reported, *rules.clues]
    by_function = _tests_by_function(grid) if suspicions else {}
    tests_of = {suspicion: _tests_running(suspicion, by_function, head) for suspicion in suspicions}
    run_by: dict[str, list[StaticEvidence]] = defaultdict(list)
    for suspicion in suspicions:
        for test in tests_of[suspicion]:
            run_by[test].append(suspicion)
    divisions = [suspicion for suspicion in suspicions if suspicion.kind is Kind.DROPPED_TOKENS]
    of_ranks = [each for each in suspicions if each.kind in (*_OF_RANKS, Kind.FAILS_AT_SCALE)]
    settled = {
        suspicion for suspicion in suspicions if _disproved(suspicion, tests_of[suspicion], grid, head)
    }
    placed = []
    for each in found:
        reached = run_by[each.test]
        evidence, used = (
            _place_failure(_outside_helpers(each, head), reached)
            if each.failure
            else _place_silent(each, divisions, head)
        )
        placed.append(evidence)
        settled.update(used, _same_fault_of_ranks(evidence, of_ranks, reached))
        way = LostSamples.way if isinstance(each, LostData) and each.is_shuffled else evidence.name
        settled.update(each for each in reached if each.way and each.way == way)
    return placed, [suspicion for suspicion in rules.reported if suspicion not in settled]


def _same_fault_of_ranks(
    evidence: Evidence, candidates: Sequence[StaticEvidence], reached: Sequence[StaticEvidence]
) -> list[StaticEvidence]:
    """Gives the suspected hangs and unbound devices that the evidence reproduces."""
    places = {evidence.location, *evidence.trail}
    # Where the other ranks exit, the one that waits for them fails instead of hanging.
    kinds = (evidence.kind, Kind.HANG) if evidence.kind is Kind.FAILS_AT_SCALE else (evidence.kind,)
    if exact := [each for each in candidates if each.kind in kinds and places & {*each.trail[:1]}]:
        return exact
    alike = [each for each in candidates if each.kind is evidence.kind]
    near = [each for each in alike if _within(each, places) or places & {*each.trail}]
    # Ranks that skip a collective wait in the next one, which may be anywhere.
    ran = [each for each in alike if each in reached]
    return near or (ran if len(ran) == 1 else [])


def _outside_helpers(evidence: Evidence, head: Codebase) -> Evidence:
    """Moves a failed assertion from a helper that many tests share to the line that called it."""

    def is_helper(place: Location) -> bool:
        function = head.function_at(place)
        return bool(function and _ASSERTION_HELPER.search(function.name)) and (
            is_test_code(place.path) or "assert" in getattr(function, "name", "").lower()
        )

    if evidence.name != "AssertionError" or evidence.kind is not Kind.FAILS_AT_SCALE:
        return evidence
    callers = list(dropwhile(is_helper, reversed(evidence.trail)))
    # What calls a check in the test's own file from another one only starts the ranks.
    is_launcher = callers and evidence.location.path == evidence.entry.id != callers[0].path
    is_moved = callers and is_test_code(callers[0].path) and not is_launcher
    return replace(evidence, location=callers[0]) if is_moved else evidence


def _place_failure(
    evidence: Evidence, reached: Sequence[StaticEvidence]
) -> tuple[Evidence, Sequence[StaticEvidence]]:
    of_hosts = [each for each in reached if each.needs_hosts]
    if of_hosts and all(each.hosts > 1 for each in evidence.failing) and evidence.kind not in _OF_RANKS:
        return replace(evidence, location=of_hosts[0].location, reason=of_hosts[0].message), of_hosts[:1]
    sizes = [each for each in reached if each.kind is Kind.INDIVISIBLE and not each.may_be_zero]
    divisions = [suspicion for suspicion in reached if suspicion.kind is Kind.DROPPED_TOKENS]
    if evidence.kind is Kind.INDIVISIBLE:
        # The traceback ends where the size was refused; the rule knows where it was chosen.
        size = (
            evidence.failure.indivisible.size if evidence.failure and evidence.failure.indivisible else None
        )
        causes = [suspicion for suspicion in sizes if suspicion.size == size]
        causes = [suspicion for suspicion in causes if _within(suspicion, [evidence.defined])] or causes
        if len(causes) == 1:
            evidence = replace(evidence, location=causes[0].location, reason=causes[0].message)
        return evidence, [*sizes, *(each for each in divisions if _within(each, evidence.trail))]
    if divisions and evidence.name == "AssertionError":
        hint = f"It runs an unguarded division by the count at {divisions[0].location}."
        return replace(evidence, hints=(*evidence.hints, hint)), [*sizes, divisions[0]]
    zeros = [each for each in reached if each.may_be_zero]
    if zeros and evidence.kind is Kind.FAILS_AT_SCALE:
        hint = f"It runs a rounding that can leave a size of 0 at {zeros[0].location}."
        return replace(evidence, hints=(*evidence.hints, hint)), [*sizes, zeros[0]]
    return evidence, sizes


def _place_silent(
    evidence: Evidence, divisions: Sequence[StaticEvidence], head: Codebase
) -> tuple[Evidence, Sequence[StaticEvidence]]:
    if isinstance(evidence, LostData) and evidence.is_shuffled:
        seeds = (each for each in evidence.trail[1:] if _seeds_by_rank(head.line(each.path, each.line)))
        return replace(evidence, location=next(seeds, _past_decorators(evidence.location, head))), []
    if isinstance(evidence, LostData) and evidence.has_no_remainder:
        return replace(evidence, location=_past_decorators(evidence.location, head)), []
    if isinstance(evidence, LostData):
        used = [suspicion for suspicion in divisions if _on_lines(suspicion, evidence.trail)]
        if not used:
            line = division_among(head, evidence.trail)
            return replace(evidence, location=line or _past_decorators(evidence.location, head)), []
    else:
        used = [suspicion for suspicion in divisions if _within(suspicion, evidence.trail)][:1]
        # One device is given the samples that the ranks had, so a lost remainder makes no difference there.
        if not used or isinstance(evidence, TrainingEvidence):
            return replace(evidence, location=_past_decorators(evidence.location, head)), []
    cause = used[0]
    line = next(
        place
        for place in (cause.location, *cause.copies)
        if any(place.path == at.path for at in evidence.trail)
    )
    moved = replace(evidence, location=line, detail=f"{evidence.detail} {cause.sibling}".rstrip())
    # The base may lack the test and still have the unguarded division.
    old = isinstance(evidence, LostData) and cause.introduced is False
    return replace(moved, kind=Kind.DROPPED_TOKENS, introduced=False if old else evidence.introduced), used


def _seeds_by_rank(line: str) -> bool:
    return bool(_SEEDING.search(line)) and any(map(is_rank, re.findall(r"\w+", line)))


def _past_decorators(place: Location, head: Codebase) -> Location:
    """Moves from a function's first decorator, where Python says it starts, to its `def`."""
    with suppress(Unreadable):
        around = statements_around(head.tree(place.path), place.line)
        for node in (node for node in around if isinstance(node, ast.FunctionDef)):
            if node.decorator_list and node.decorator_list[0].lineno == place.line:
                return Location(path=place.path, line=node.lineno)
    return place


def _within(suspicion: StaticEvidence, places: Iterable[Location]) -> bool:
    """Whether any of the places is in the suspected function or in a copy of it."""
    return any(
        place.path == copy.path and place.line - copy.line + suspicion.location.line in suspicion.span
        for place in places
        for copy in (suspicion.location, *suspicion.copies)
    )


def _on_lines(suspicion: StaticEvidence, lines: Sequence[Location]) -> bool:
    return any(copy in lines for copy in (suspicion.location, *suspicion.copies))


def _tests_by_function(grid: Grid) -> _TestsByFunction:
    by_function: _TestsByFunction = defaultdict(lambda: defaultdict(set))
    for test, defined in grid.defined.items():
        for place in (defined, *(place for result in grid.row(test).values() for place in result.ran)):
            by_function[place.path][place.line].add(test)
    return by_function


def _tests_running(suspicion: StaticEvidence, by_function: _TestsByFunction, head: Codebase) -> set[str]:
    """Gives the tests that ran the suspected code."""
    path, line = suspicion.location.path, suspicion.location.line
    if not head.line(path, suspicion.span.start).lstrip().startswith(("def ", "async ", "@")):
        return set().union(*by_function[path].values())
    return {
        test
        for copy in (suspicion.location, *suspicion.copies)
        for held in suspicion.span
        for test in by_function[copy.path].get(held - line + copy.line, ())
    }


def _disproved(suspicion: StaticEvidence, tests_of: set[str], grid: Grid, head: Codebase) -> bool:
    results = [(topology.devices, result) for test in tests_of for topology, result in grid.row(test).items()]
    if suspicion.kind in _OF_RANKS:
        on_ranks = [result for _, result in results if max(result.ranks, default=1) > 1]
        passed = [result for result in on_ranks if result.status is Status.PASSED]
        clean = suspicion.shows_when_run and not any(result.status.is_failure for result in on_ranks)
        return clean and any(all(_ran(result, place, head) for place in suspicion.trail) for result in passed)
    if suspicion.kind in (Kind.FAILS_AT_SCALE, Kind.MISMATCH):
        # These may only scale a result or a gradient, and tests seldom have a group without rank 0.
        return False
    if suspicion.size is not None:
        return any(suspicion.size % count and result.status is Status.PASSED for count, result in results)
    if suspicion.may_be_zero:
        # A size that can round down to 0 does so on inputs larger than a test's.
        return False
    # A test with round numbers proves nothing about a division. A replay tries the others.
    replays = (replay for _, result in results for replay in result.replays)
    return any(
        _on_lines(suspicion, each.lines) and all(at.may_be_meant for at in each.bad_splits)
        for each in replays
    )


def _ran(result: RunResult, place: Location, head: Codebase) -> bool:
    """Whether the test called the function that holds the line."""
    function = def_around(head.tree(place.path), place.line)
    return function is None or Location(path=place.path, line=span(function).start) in result.ran
