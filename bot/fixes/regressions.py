"""Places a regression on the changed line that causes it, and limits its fix to the change."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Evidence
from bot.fixes.bisection import Regression
from bot.fixes.edit import Edit
from bot.fixes.hunks import ChangePart, ChangeParts, device_names
from bot.model import Location, listed


def on_culprits(
    evidence: Evidence, regression: Regression, parts: Sequence[ChangePart], head: Codebase
) -> Iterator[Evidence]:
    """Yields the evidence once for each culprit. `parts` are all those of the change."""
    places = {each: _place(each, evidence, head) for each in regression.parts}
    for culprit in regression.culprits:
        place, others = places[culprit], [at for each, at in places.items() if each != culprit]
        # A new call is what brings it in, but the new function that it calls shows more.
        added = (each for each in parts if each.is_addition and each.holds(evidence.location))
        is_deeper = len(places) == 1 and place in evidence.trail and any(added) and not regression.is_in_tests
        location = evidence.location if is_deeper or culprit.file.deleted else place
        what = (
            "this line" if culprit.hunk and location == place else str(place) if culprit.hunk else place.path
        )
        what += f" and to {listed(dict.fromkeys(others))}" if others else ""
        reason = f"It is gone when the change to {what} is taken back."
        yield replace(
            evidence,
            location=location,
            culprit=place,
            hints=(*evidence.hints, reason),
            reason=evidence.reason * (location == evidence.location),
            causes=frozenset(places.values()),
        )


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
