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
    evidence: Sequence[Evidence], first: Grid, commit: Codebase
) -> RunPlan[tuple[list[Evidence], list[NotChecked]]]:
    """Gives the evidence that every rerun confirmed, and the reasons to doubt the rest."""
    doubts: dict[Evidence, NotChecked] = {}
    for judge in JUDGES:
        for round_ in count():
            standing = (each for each in evidence if type(each) is judge and each not in doubts)
            if not (due := [(each, rerun) for each in standing for rerun in each.confirmations[round_:][:1]]):
                break
            again = yield requests_to_rerun(due, commit)
            for each, rerun in due:
                if doubt := _unfinished(each, again) or each.doubt(rerun, first, again):
                    doubts[each] = doubt
    return [each for each in evidence if each not in doubts], list(doubts.values())


def _unfinished(evidence: Evidence, again: Grid) -> NotChecked | None:
    for result in (each for each in again.row(evidence.test).values() if each.status is Status.NOT_RUN):
        why = f"it differs on {named(evidence.failing)}, but that could not be confirmed: {result.why}"
        return NotChecked(evidence.test, why, gap=True)
    return None
