"""Decides, once the search has ended, on the line that a finding points at and the fix that it offers."""

from collections.abc import Sequence
from dataclasses import replace

from bot.diagnose.evidence import Evidence
from bot.fixes.blame import Blame, blame
from bot.fixes.case import FixCase, Solution
from bot.fixes.context import EditContext
from bot.fixes.edit import Edit
from bot.model import Fix, Kind, Location, counted, listed

# Candidates that cost no more than this above the best are about as likely.
_AS_LIKELY = 1.5


def likeliest(edits: Sequence[Edit]) -> list[Edit]:
    return [edit for edit in edits if edit.cost <= edits[0].cost + _AS_LIKELY]


def with_blame(evidence: Evidence, found: Blame | None) -> Evidence:
    if not found or not found.evidence:
        return evidence
    reason = f"The test asks for no devices. The library takes them all, and {found.evidence}."
    return replace(evidence, location=found.location, reason=reason)


def placed(evidence: Evidence, case: FixCase) -> Evidence:
    solution, partial = case.solution or _unfinished(case, evidence.location), case.partial
    if solution and (fix := fix_of(solution, case.context)):
        is_reversal = solution.edit is case.reversal
        return replace(evidence if is_reversal else _moved(evidence, solution.edit, case.context), fix=fix)
    if partial and partial.edit is case.reversal:
        return replace(evidence, why_no_fix=f"No fix is offered: with that taken back, {partial.why_not}.")
    if partial and evidence.failure and evidence.kind is not Kind.FAILS_AT_SCALE:
        told = f"to {_summary(partial.edit)} gets past this failure, but {partial.why_not}"
        return replace(_moved(evidence, partial.edit, case.context), why_no_fix=f"No fix is offered: {told}.")
    if tried := sum(not passed for passed in case.tried.values()):
        places = sorted(case.refuted, key=lambda each: (each.path, each.line))
        told = f"No fix is offered: {counted(tried, 'edit')} did not mend it, at {listed(places[:5])}."
        return replace(evidence, why_no_fix=told)
    return evidence


def _unfinished(case: FixCase, place: Location) -> Solution | None:
    """Picks an unverified edit when time ran out, unless it would move the finding on a guess."""
    passed = [edit for edit in case.queue if case.tried.get(edit.splices)]
    untried = [] if case.partial else [edit for edit in case.queue if edit.location not in case.refuted]
    in_place = [edit for edit in untried if edit.location == place]
    best = likeliest(untried)
    # A cost of 0 is that of the very size that failed, under a size's name.
    is_clear = len({edit.location for edit in best}) == 1 and best[0].cost <= 0
    due = [*passed, *in_place, *(best if is_clear else ())]
    return next((Solution(edit) for edit in due if not edit.needs_proof), None)


def fix_of(solution: Solution, context: EditContext) -> Fix | None:
    """Gives None if it is unverified, and could do harm unseen."""
    edit = solution.edit
    doubt = blame(context) if any(context.in_test(place.path) for place in edit.places) else None
    if not solution.counts and (doubt or edit.needs_proof):
        return None
    cautions = [step.caution for step in edit.steps if step.caution]
    if doubt:
        cautions.append(
            f"If callers may give any size, mend {doubt.location} instead, which takes all devices."
        )
    return Fix(
        diff=context.code.project.diff(edit.splices),
        verified=bool(solution.counts),
        summary=_summary(edit),
        counts=solution.counts,
        caution=" ".join(dict.fromkeys(cautions)),
    )


def _summary(edit: Edit) -> str:
    first, *others = edit.steps
    if all(step.location == first.location for step in others):
        return ", and ".join(dict.fromkeys(step.summary for step in edit.steps))
    places = dict.fromkeys(
        f"line {step.location.line}" if step.location.path == first.location.path else str(step.location)
        for step in others
    )
    return f"{first.summary} (and likewise at {listed(places)})"


def _moved(evidence: Evidence, edit: Edit, context: EditContext) -> Evidence:
    evidence = replace(evidence, causes=frozenset(edit.places))
    # The library's line is known to be the cause, wherever an edit makes up for it.
    if context.takes_any_size and not evidence.culprit:
        return evidence
    return replace(evidence, location=edit.location, reason=edit.steps[0].reason or evidence.reason)
