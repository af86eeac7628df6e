"""Places a regression on the changed line that causes it, and limits its fix to the change."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import nodes_of, statements_around
from bot.diagnose.evidence import Evidence
from bot.diagnose.own_size import compares_values
from bot.fixes.bisection import Regression
from bot.fixes.edit import Edit
from bot.fixes.hunks import ChangePart, ChangeParts, device_names
from bot.fixes.written_lines import WrittenLines
from bot.model import Kind, Location, listed
from bot.probe.names import is_test_code
from bot.run.failure import FailureKind


def on_culprits(
    evidence: Evidence, regression: Regression, written: WrittenLines, head: Codebase
) -> Iterator[Evidence]:
    """Yields the evidence once for each culprit."""
    places = {each: _place(each, evidence, head) for each in regression.parts}
    culprits = _apart(regression, places, head)
    for culprit in culprits:
        place, others = places[culprit], [at for at in places.values() if at != places[culprit]]
        location = evidence.location if culprit.file.deleted else place
        if not (culprit.file.deleted or culprit.is_of_a_test):
            own = [culprit, *(each for each in regression.parts if each not in culprits)]
            lines = [Location(each.file.path, at) for each in own if each.hunk for at in each.hunk.new]
            location = _deeper(evidence, written.behind([place, *lines]), written, head) or place
        what = (
            "this line" if culprit.hunk and location == place else str(place) if culprit.hunk else place.path
        )
        what += f" and to {listed(_briefly(others))}" if others else ""
        reason = f"It is gone when the change to {what} is taken back."
        yield replace(
            evidence,
            location=location,
            culprit=place,
            hints=(*evidence.hints, reason),
            reason=evidence.reason * (location == evidence.location),
            causes=frozenset([location, *places.values()]),
        )


def _briefly(places: Collection[Location]) -> Iterator[str]:
    """Gives more than two lines of a file as their range."""
    for path in dict.fromkeys(each.path for each in places):
        lines = sorted({each.line for each in places if each.path == path})
        yield from [f"{path}:{lines[0]}-{lines[-1]}"] if lines[2:] else (f"{path}:{at}" for at in lines)


def on_written_line(
    evidence: Evidence, ran: Collection[Location], written: WrittenLines, head: Codebase
) -> Evidence:
    """Moves it from an assertion, a `def` or a wait to a changed line, if no run has shown the cause."""
    place = evidence.location
    if evidence.causes or evidence.fix or evidence.culprit:
        return evidence
    failure = evidence.failure if evidence.kind is Kind.HANG else None
    if failure and failure.kind is FailureKind.DEADLOCK and not written.goes_by_devices(place):
        return replace(evidence, location=next(_new_exits(failure.frames, written, head), place))
    if not is_test_code(place.path):
        # All lines of a new function are changed, so they tell no more than its name.
        lines = written.within([place]) if _is_header(place, head) and not written.is_new(place) else []
        return replace(evidence, location=written.likeliest(lines) or lines[0]) if lines else evidence
    if evidence.name != "AssertionError" or not compares_values(place, head):
        return evidence
    lines = [*filter(written.goes_by_devices, written.within(ran))]
    line = written.likeliest(lines) if len({head.function_at(at) for at in lines}) == 1 else None
    if not line:
        return evidence
    hint = f"The assertion is at {place}. No other changed function that it ran goes by the devices."
    return replace(evidence, location=line, hints=(*evidence.hints, hint))


def _new_exits(frames: Sequence[Location], written: WrittenLines, head: Codebase) -> Iterator[Location]:
    """Yields the changed conditions that end a loop in which ranks wait. Some may have left it."""
    for at in frames[::-1]:
        around = statements_around(head.tree_or_empty(at.path), at.line)
        for loop in (each for each in around if isinstance(each, ast.For | ast.While)):
            exits = (each for each in nodes_of(ast.If, loop) if isinstance(each.body[-1], ast.Break))
            places = (Location(at.path, each.lineno) for each in exits)
            yield from filter(written.within([at]).__contains__, places)


def _apart(
    regression: Regression, places: Mapping[ChangePart, Location], head: Codebase
) -> Sequence[ChangePart]:
    """Culprits in one function that need the same other lines are halves of one edit."""
    culprits = regression.culprits
    functions = {head.function_at(places[each]) for each in culprits}
    is_one = len(culprits) < len(places) and len(functions) == 1 and all(functions)
    return culprits[:1] if is_one else culprits


def _deeper(
    evidence: Evidence, lines: Sequence[Location], written: WrittenLines, head: Codebase
) -> Location | None:
    """Picks the line that raised, or one that goes by the devices. The first line is the culprit."""
    failure, place = evidence.failure, evidence.location
    if failure and failure.kind is not FailureKind.RAISED:
        # Ranks may wait far from what keeps the others away.
        return place if place in lines and lines[0] in evidence.trail else None
    if failure and not all(is_test_code(at.path) for at in failure.frames[-1:]):
        return next((at for at in (place, *failure.frames[::-1]) if at in lines), None)
    # A judge that names a statement, and not only a function, knows more than the code tells.
    return place if place in lines and not _is_header(place, head) else written.likeliest(lines)


def _is_header(place: Location, head: Codebase) -> bool:
    function = head.function_at(place)
    return bool(function and place.line < function.body[0].lineno)


def reversal(regression: Regression, place: Location, change: ChangeParts) -> Edit | None:
    """An edit that takes back what a test demands would only hide the fault."""
    if any(each.is_of_a_test and change.has_assertion(each) for each in regression.parts):
        return None
    step = change.reversal(regression.parts, place)
    return Edit(0, (step,)) if step else None


def _place(part: ChangePart, evidence: Evidence, head: Codebase) -> Location:
    """Picks the line that the run points at, or one that speaks of devices, or the first with code."""
    path = part.file.path
    seen = (
        at for at in (evidence.location, *evidence.trail[::-1] * bool(evidence.failure)) if part.holds(at)
    )
    lines = part.hunk.new if part.hunk else [line for hunk in part.file.hunks for line in hunk.new]
    texts = {Location(path, line): head.line(path, line).partition("#")[0].strip() for line in lines}
    telling = (at for at, text in texts.items() if device_names(text))
    after = part.lines[-1] if head.line(path, part.lines[-1]).strip() else part.lines[0]
    return next(chain(seen, telling, filter(texts.get, texts)), Location(path, after))
