"""What a finding says once the search has ended: its line, and the fix that may be offered."""

from collections.abc import Sequence
from dataclasses import replace

from bot.diagnose.symptom import Sign, Symptom
from bot.fixes.blame import Blame, blame
from bot.fixes.context import EditContext
from bot.fixes.edit import Edit
from bot.fixes.problem import Problem, Remedy
from bot.model import Fix, Kind, Location, listed

# Candidates that cost no more than this above the best are about as likely.
_AS_LIKELY = 1.5


def likeliest(edits: Sequence[Edit]) -> list[Edit]:
    return [edit for edit in edits if edit.cost <= edits[0].cost + _AS_LIKELY]


def with_blame(symptom: Symptom, found: Blame | None) -> Symptom:
    if not found or not found.evidence:
        return symptom
    reason = f"The test asks for no devices. The library takes them all, and {found.evidence}."
    return replace(symptom, location=found.location, detail=_with_reason(symptom, reason))


def placed(symptom: Symptom, problem: Problem) -> Symptom:
    remedy, lead = problem.remedy or _unfinished(problem, symptom.location), problem.lead
    if remedy and (fix := fix_of(remedy, problem.context)):
        return replace(_moved(symptom, remedy.edit, problem.context), fix=fix)
    if lead and symptom.sign is Sign.FAILURE and symptom.kind is not Kind.FAILS_AT_SCALE:
        moved = _moved(symptom, lead.edit, problem.context)
        told = f"No fix is offered: to {_summary(lead.edit)} gets past this failure, but {lead.why_not}."
        return replace(moved, detail=f"{moved.detail}\n{told}")
    return symptom


def _unfinished(problem: Problem, place: Location) -> Remedy | None:
    """The time ran out. What has not been run must not move the finding on a guess."""
    passed = [edit for edit in problem.queue if problem.tried.get(edit.splices)]
    untried = [] if problem.lead else [edit for edit in problem.queue if edit.location not in problem.refuted]
    in_place = [edit for edit in untried if edit.location == place]
    best = likeliest(untried)
    # A cost of 0 is that of the very size that failed, under a size's name.
    is_clear = len({edit.location for edit in best}) == 1 and best[0].cost <= 0
    due = [*passed, *in_place, *(best if is_clear else ())]
    return next((Remedy(edit) for edit in due if not edit.needs_proof), None)


def fix_of(remedy: Remedy, context: EditContext) -> Fix | None:
    """None if it is unverified, and could do harm unseen."""
    edit = remedy.edit
    doubt = blame(context) if any(context.in_test(place.path) for place in edit.places) else None
    if not remedy.counts and (doubt or edit.needs_proof):
        return None
    cautions = [step.caution for step in edit.steps if step.caution]
    if doubt:
        cautions.append(
            f"If callers may give any size, mend {doubt.location} instead, which takes all devices."
        )
    return Fix(
        diff=context.code.project.diff(edit.splices),
        verified=bool(remedy.counts),
        summary=_summary(edit),
        counts=remedy.counts,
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


def _moved(symptom: Symptom, edit: Edit, context: EditContext) -> Symptom:
    symptom = replace(symptom, causes=frozenset(edit.places))
    # The library's line is known to be the cause, wherever an edit makes up for it.
    if context.takes_any_size:
        return symptom
    reason = edit.steps[0].reason
    detail = _with_reason(symptom, reason) if reason else symptom.detail
    return replace(symptom, location=edit.location, detail=detail)


def _with_reason(symptom: Symptom, reason: str) -> str:
    # What follows the first line of a size's detail is a rule's guess at the cause.
    detail = symptom.detail.partition("\n")[0] if symptom.kind is Kind.INDIVISIBLE else symptom.detail
    return f"{detail.rstrip('.')}.\n{reason}"
