"""Keeps only the evidence that shows again in new processes."""

from collections.abc import Sequence
from itertools import count

from bot.analysis.codebase import Codebase
from bot.diagnose.evidence import Evidence, NotChecked, requests_to_rerun
from bot.diagnose.judges import JUDGES
from bot.model import Status
from bot.run.requests import RunPlan
from bot.run.results import Grid
from bot.run.topology import named


def confirm(
    evidence: Sequence[Evidence], first: Grid, commit: Codebase, earlier: Sequence[Evidence] = ()
) -> RunPlan[tuple[list[Evidence], list[NotChecked]]]:
    """Gives the evidence that every rerun confirmed, and the reasons to doubt the rest.

    `earlier` was confirmed beside the sweep.
    """
    known = {_identity(each) for each in earlier if each.can_be_confirmed_under_load}
    standing, doubts = dict(enumerate(evidence)), []
    for judge in JUDGES:
        for round_ in count():
            own = (
                (at, each)
                for at, each in standing.items()
                if type(each) is judge and _identity(each) not in known
            )
            if not (
                due := [(at, each, rerun) for at, each in own for rerun in each.confirmations[round_:][:1]]
            ):
                break
            grids = {}
            for way in dict.fromkeys(rerun.way for *_, rerun in due):
                grids[way] = yield requests_to_rerun((each[1:] for each in due if each[2].way == way), commit)
            for at, each, rerun in due:
                after = _unfinished(each, grids[rerun.way]) or each.after(rerun, first, grids[rerun.way])
                if isinstance(after, NotChecked):
                    doubts.append((standing.pop(at), after))
                else:
                    standing[at] = after
    # A test that is reported for one failure is not also called flaky for another.
    reported = {each.test for each in standing.values() if each.failure}
    left = [doubt for each, doubt in doubts if doubt.gap or not (each.failure and each.test in reported)]
    return list(standing.values()), left


def _identity(evidence: Evidence) -> object:
    return type(evidence), evidence.test, evidence.kind, evidence.name, evidence.trail


def _unfinished(evidence: Evidence, again: Grid) -> NotChecked | None:
    for result in (each for each in again.row(evidence.test).values() if each.status is Status.NOT_RUN):
        why = f"it differs on {named(evidence.failing)}, but that could not be confirmed: {result.why}"
        return NotChecked(evidence.test, why, gap=True)
    return None
