"""Groups symptoms by cause and words each group as one finding."""

import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from bot.analysis.codebase import Codebase
from bot.diagnose.symptom import Sign, Symptom
from bot.model import Basis, Finding, Fix, Kind, Level, counted, listed, on_devices
from bot.rules import copies_of
from bot.rules.evidence import StaticEvidence
from bot.run.results import Grid, file_of

MAX_SOURCE_CHARS = 300
_SUSPECTED = {
    Kind.INDIVISIBLE: "a fixed size may not split over every count",
    Kind.DROPPED_TOKENS: "a division by the count may drop a remainder",
    Kind.HANG: "only some ranks may reach a collective",
    Kind.DEVICE_BINDING: "a rank may work on the wrong CUDA device",
}


def without_echoes(symptoms: Sequence[Symptom]) -> list[Symptom]:
    """A loss changes a value, and a changed value fails an assertion. Keep what says most."""
    by_test: dict[str, list[Symptom]] = defaultdict(list)
    for symptom in symptoms:
        by_test[symptom.test].append(symptom)
    return [kept for group in by_test.values() for kept in _without_echoes(group)]


def _without_echoes(group: Sequence[Symptom]) -> Iterator[Symptom]:
    failed, differing, lossy = ([each for each in group if each.sign is sign] for sign in Sign)
    differing = [each for each in differing if not any(loss.trail[0] in each.trail for loss in lossy)]
    for failure in failed:
        wrong_value = failure.name == "AssertionError" and failure.kind is Kind.FAILS_AT_SCALE
        if wrong_value and any(_explains(loss, failure) for loss in lossy):
            continue
        cause = next((each for each in differing if failure.failing[0] in each.failing), None)
        if cause and wrong_value:
            differing.remove(cause)
            failure = replace(failure, detail=f"{failure.detail}\n{cause.detail}", location=cause.location)
            failure = replace(failure, kind=cause.kind) if cause.kind is Kind.DROPPED_TOKENS else failure
        yield failure
    yield from (*differing, *lossy)


def _explains(loss: Symptom, failure: Symptom) -> bool:
    # An old loss must not hide a newly failing test.
    return set(failure.failing) <= set(loss.failing) and (
        loss.introduced is not False or not failure.introduced
    )


def reproduced(symptoms: Sequence[Symptom], grid: Grid, head: Codebase) -> list[Finding]:
    groups: dict[Hashable, list[Symptom]] = defaultdict(list)
    causes: dict[Hashable, Hashable] = {}
    for symptom in symptoms:
        # What one edit mends has one cause, and so have the cases that fail alike on one line.
        if symptom.fix:
            groups[symptom.fix.diff].append(symptom)
        else:
            alike = symptom.kind, symptom.location, symptom.name
            groups[symptom.kind, causes.setdefault(alike, _cause(symptom, grid, head))].append(symptom)
    findings = []
    for group in groups.values():
        # What the base already has is told apart from what the change adds.
        for notes in (False, True):
            if part := [symptom for symptom in group if (_level(symptom) is Level.NOTE) == notes]:
                findings.append(
                    _finding(sorted(part, key=lambda each: _level(each) is not Level.ERROR), grid, head)
                )
    return findings


def _cause(symptom: Symptom, grid: Grid, head: Codebase) -> Hashable:
    if symptom.kind is Kind.DROPPED_TOKENS:
        return frozenset([symptom.location, *copies_of(head, symptom.location)])
    if symptom.kind is Kind.FAILS_AT_SCALE and symptom.location.path == file_of(symptom.test):
        # Each test has its own assertion. Those that run the same code and fail at the same counts are one.
        ran = grid.row(symptom.test)[symptom.failing[0]].ran
        if code := frozenset(place for place in ran if not _is_test_code(place.path, symptom.test)):
            return code, symptom.failing, symptom.name
    return symptom.location, symptom.name if symptom.kind is Kind.FAILS_AT_SCALE else ""


def _is_test_code(path: str, test: str) -> bool:
    return path == file_of(test) or path.endswith("conftest.py")


def _level(symptom: Symptom) -> Level:
    if symptom.is_note:
        return Level.NOTE
    return Level.WARNING if symptom.sign is Sign.DIFFERENCE else Level.ERROR


def _finding(group: Sequence[Symptom], grid: Grid, head: Codebase) -> Finding:
    first = group[0]
    tests = tuple(dict.fromkeys(symptom.test for symptom in group))
    failing = sorted({count for symptom in group for count in symptom.failing})
    passing = sorted(set.intersection(*(set(symptom.passing) for symptom in group)) - set(failing))
    lines = [_title(first, len(tests), failing, passing), first.detail]
    if first.pinned:
        lines.append("The project pins the CPU platform and a count, so no host runs it at another count.")
    elif first.introduced is False:
        lines.append("The base commit has this too.")
    # A parameter that exists only at the larger count cannot be named at the smaller.
    test = first.test if first.baseline in grid.row(first.test) else first.test.partition("[")[0]
    counts = ",".join(map(str, sorted({first.baseline, first.example or first.failing[0]})))
    return Finding(
        kind=first.kind,
        evidence=Basis.REPRODUCED,
        level=_level(first),
        path=first.location.path,
        line=first.location.line,
        message="\n".join(lines),
        tests=tests,
        failing_counts=tuple(failing),
        passing_counts=tuple(passing),
        introduced=first.introduced,
        fix=_joint_fix(group),
        command=_command(test, "--counts", counts),
        source=head.line(first.location.path, first.location.line)[:MAX_SOURCE_CHARS],
        traceback=_traceback(first, head),
        copies=copies_of(head, first.location) if first.kind is Kind.DROPPED_TOKENS else (),
    )


def _joint_fix(group: Sequence[Symptom]) -> Fix | None:
    fixes = [symptom.fix for symptom in group if symptom.fix]
    verified = all(fix.verified for fix in fixes)
    counts = tuple(sorted({count for fix in fixes for count in fix.counts})) if verified else ()
    return fixes[0].model_copy(update={"verified": verified, "counts": counts}) if fixes else None


def _title(symptom: Symptom, tests: int, failing: Sequence[int], passing: Sequence[int]) -> str:
    if symptom.sign is Sign.LOSS:
        return f"the shares do not add up to the input on {listed(failing)} ranks"
    if symptom.sign is Sign.DIFFERENCE:
        return f"a result changes on {on_devices(failing)}"
    if symptom.kind is Kind.DEVICE_BINDING:
        return f"a rank works on the wrong device on {on_devices(failing)}"
    verb = "hang" if symptom.kind is Kind.HANG else "fail"
    passes, fails = ("passes", f"{verb}s") if tests == 1 else ("pass", verb)
    if not passing:
        return f"{counted(tests, 'test')} {fails} on {on_devices(failing)}"
    return f"{counted(tests, 'test')} {passes} on {on_devices(passing)} and {fails} on {listed(failing)}"


def _command(target: str, *options: str) -> str:
    return shlex.join(["ranksweep", "check", f"./{target}" if target.startswith("-") else target, *options])


def _traceback(symptom: Symptom, head: Codebase) -> str:
    if symptom.sign is not Sign.FAILURE:
        return ""
    frames = (f"{at}\n    {head.line(at.path, at.line).strip()[:MAX_SOURCE_CHARS]}" for at in symptom.trail)
    return "\n".join([*frames, symptom.traceback]).rstrip()


def suspected(suspicion: StaticEvidence, head: Codebase, fix: Fix | None = None) -> Finding:
    place = suspicion.location
    old = suspicion.introduced is False
    title = "a size may round down to 0" if suspicion.may_be_zero else _SUSPECTED[suspicion.kind]
    lines = [title, f"{suspicion.message} {suspicion.sibling}".rstrip()]
    return Finding(
        kind=suspicion.kind,
        evidence=Basis.SUSPECTED,
        level=Level.NOTE if old else Level.WARNING,
        path=place.path,
        line=place.line,
        message="\n".join([*lines, *(["The base commit has this too."] if old else [])]),
        introduced=suspicion.introduced,
        fix=fix,
        command=_command(place.path, "--static-only"),
        source=head.line(place.path, place.line)[:MAX_SOURCE_CHARS],
        copies=suspicion.copies,
    )
