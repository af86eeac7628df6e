"""Weighs what the rules suspect against what the run showed."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.spans import def_around, span, statements_around
from bot.diagnose.symptom import Sign, Symptom
from bot.model import Kind, Location, Status
from bot.rules import division_among
from bot.rules.evidence import StaticEvidence
from bot.run.results import Grid, Result

_OF_RANKS = (Kind.HANG, Kind.DEVICE_BINDING)
_WENT_WRONG = (Status.FAILED, Status.CRASHED, Status.TIMED_OUT)
# By file and first line, the tests that ran each function.
_Runners = dict[str, dict[int, set[str]]]


def weigh(
    symptoms: Sequence[Symptom], suspicions: Sequence[StaticEvidence], grid: Grid, head: Codebase
) -> tuple[list[Symptom], list[StaticEvidence]]:
    """Symptoms move to the lines that the rules point at. Only the suspicions that no run settled remain."""
    runners = _runners(grid) if suspicions else {}
    witnesses = {suspicion: _witnesses(suspicion, runners, head) for suspicion in suspicions}
    run_by: dict[str, list[StaticEvidence]] = defaultdict(list)
    for suspicion in suspicions:
        for test in witnesses[suspicion]:
            run_by[test].append(suspicion)
    divisions = [suspicion for suspicion in suspicions if suspicion.kind is Kind.DROPPED_TOKENS]
    of_ranks = [suspicion for suspicion in suspicions if suspicion.kind in _OF_RANKS]
    settled = {
        suspicion for suspicion in suspicions if _disproved(suspicion, witnesses[suspicion], grid, head)
    }
    placed, defined = [], grid.defined
    for symptom in symptoms:
        reached = run_by[symptom.test]
        if symptom.sign is Sign.FAILURE:
            symptom, used = _place_failure(symptom, reached, defined[symptom.test])
        else:
            symptom, used = _place_silent(symptom, divisions, head)
        placed.append(symptom)
        settled.update(used, _same_fault_of_ranks(symptom, of_ranks, reached))
    return placed, [suspicion for suspicion in suspicions if suspicion not in settled]


def _same_fault_of_ranks(
    symptom: Symptom, candidates: Sequence[StaticEvidence], reached: Sequence[StaticEvidence]
) -> list[StaticEvidence]:
    """The suspected hangs and unbound devices that the symptom reproduces."""
    places = {symptom.location, *symptom.trail}
    # Where the other ranks exit, the one that waits for them fails instead of hanging.
    kinds = (symptom.kind, Kind.HANG) if symptom.kind is Kind.FAILS_AT_SCALE else (symptom.kind,)
    if exact := [each for each in candidates if each.kind in kinds and places & {*each.trail[:1]}]:
        return exact
    alike = [each for each in candidates if each.kind is symptom.kind]
    near = [each for each in alike if _within(each, places) or places & {*each.trail}]
    # Ranks that skip a collective wait in the next one, which may be anywhere.
    ran = [each for each in alike if each in reached]
    return near or (ran if len(ran) == 1 else [])


def _place_failure(
    symptom: Symptom, reached: Sequence[StaticEvidence], defined: Location
) -> tuple[Symptom, Sequence[StaticEvidence]]:
    sizes = [each for each in reached if each.kind is Kind.INDIVISIBLE and not each.may_be_zero]
    divisions = [suspicion for suspicion in reached if suspicion.kind is Kind.DROPPED_TOKENS]
    if symptom.kind is Kind.INDIVISIBLE:
        # The traceback ends where the size was refused; the rule knows where it was chosen.
        causes = [suspicion for suspicion in sizes if suspicion.size == symptom.size]
        causes = [suspicion for suspicion in causes if _within(suspicion, [defined])] or causes
        if len(causes) == 1:
            symptom = _moved(symptom, causes[0].location, f"{symptom.detail}.\n{causes[0].message}")
        return symptom, [*sizes, *(each for each in divisions if _within(each, symptom.trail))]
    if divisions and symptom.name == "AssertionError":
        hint = f"It runs an unguarded division by the count at {divisions[0].location}."
        return replace(symptom, detail=f"{symptom.detail}\n{hint}"), [*sizes, divisions[0]]
    zeros = [each for each in reached if each.may_be_zero]
    if zeros and symptom.kind is Kind.FAILS_AT_SCALE:
        hint = f"It runs a rounding that can leave a size of 0 at {zeros[0].location}."
        return replace(symptom, detail=f"{symptom.detail}\n{hint}"), [*sizes, zeros[0]]
    return symptom, sizes


def _place_silent(
    symptom: Symptom, divisions: Sequence[StaticEvidence], head: Codebase
) -> tuple[Symptom, Sequence[StaticEvidence]]:
    if symptom.sign is Sign.LOSS:
        used = [suspicion for suspicion in divisions if _on_lines(suspicion, symptom.trail)]
        if not used:
            line = division_among(head, symptom.trail)
            return _moved(symptom, line or _past_decorators(symptom.location, head), symptom.detail), []
    else:
        used = [suspicion for suspicion in divisions if _within(suspicion, symptom.trail)][:1]
        if not used:
            return _moved(symptom, _past_decorators(symptom.location, head), symptom.detail), []
    cause = used[0]
    line = next(
        place
        for place in (cause.location, *cause.copies)
        if any(place.path == at.path for at in symptom.trail)
    )
    moved = _moved(symptom, line, f"{symptom.detail} {cause.sibling}".rstrip())
    # The base may lack the test and still have the unguarded division.
    old = symptom.sign is Sign.LOSS and cause.introduced is False
    return replace(moved, kind=Kind.DROPPED_TOKENS, introduced=False if old else symptom.introduced), used


def _past_decorators(place: Location, head: Codebase) -> Location:
    """To Python, a function starts at its first decorator."""
    with suppress(Unreadable):
        around = statements_around(head.tree(place.path), place.line)
        for node in (node for node in around if isinstance(node, ast.FunctionDef)):
            if node.decorator_list and node.decorator_list[0].lineno == place.line:
                return Location(path=place.path, line=node.lineno)
    return place


def _moved(symptom: Symptom, location: Location, detail: str) -> Symptom:
    return replace(symptom, location=location, detail=detail)


def _within(suspicion: StaticEvidence, places: Iterable[Location]) -> bool:
    """Whether any of the places is in the suspected function or in a copy of it."""
    return any(
        place.path == copy.path and place.line - copy.line + suspicion.location.line in suspicion.span
        for place in places
        for copy in (suspicion.location, *suspicion.copies)
    )


def _on_lines(suspicion: StaticEvidence, lines: Sequence[Location]) -> bool:
    return any(copy in lines for copy in (suspicion.location, *suspicion.copies))


def _runners(grid: Grid) -> _Runners:
    runners: _Runners = defaultdict(lambda: defaultdict(set))
    for test, defined in grid.defined.items():
        for place in (defined, *(place for result in grid.row(test).values() for place in result.ran)):
            runners[place.path][place.line].add(test)
    return runners


def _witnesses(suspicion: StaticEvidence, runners: _Runners, head: Codebase) -> set[str]:
    """The tests that ran the suspected code."""
    path, line = suspicion.location.path, suspicion.location.line
    if not head.line(path, suspicion.span.start).lstrip().startswith(("def ", "async ", "@")):
        return set().union(*runners[path].values())
    return {
        test
        for copy in (suspicion.location, *suspicion.copies)
        for held in suspicion.span
        for test in runners[copy.path].get(held - line + copy.line, ())
    }


def _disproved(suspicion: StaticEvidence, witnesses: set[str], grid: Grid, head: Codebase) -> bool:
    results = [(count, result) for test in witnesses for count, result in grid.row(test).items()]
    if suspicion.kind in _OF_RANKS:
        on_ranks = [result for _, result in results if max(result.ranks, default=1) > 1]
        passed = [result for result in on_ranks if result.status is Status.PASSED]
        clean = suspicion.shows_when_run and not any(result.status in _WENT_WRONG for result in on_ranks)
        return clean and any(all(_ran(result, place, head) for place in suspicion.trail) for result in passed)
    if suspicion.size is not None:
        return any(suspicion.size % count and result.status is Status.PASSED for count, result in results)
    if suspicion.may_be_zero:
        # A size that can round down to 0 does so on inputs larger than a test's.
        return False
    # A test with round numbers proves nothing about a division. A replay tries the others.
    replays = (replay for _, result in results for replay in result.replays)
    return any(not replay.trials and _on_lines(suspicion, replay.lines) for replay in replays)


def _ran(result: Result, place: Location, head: Codebase) -> bool:
    """Whether the test called the function that holds the line."""
    function = def_around(head.tree(place.path), place.line)
    return function is None or Location(path=place.path, line=span(function).start) in result.ran
