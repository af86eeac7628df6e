"""Lets a script run to its end if it is short, so that its evaluation, saving and schedule are reached."""

from collections.abc import Sequence
from dataclasses import replace

from bot.analysis.codebase import Codebase
from bot.policy.scripts import DEFAULT_STEPS
from bot.run.requests import Mode, RunPlan, requests_for
from bot.run.results import passing
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry, ScriptEntry

MAX_STEPS = 300
# On the smallest count. Eight ranks that share two cores take about ten times as long.
MAX_SECONDS = 5


def lengthen_short_scripts(
    entries: Sequence[PytestEntry], smallest: Topology, head: Codebase
) -> RunPlan[tuple[PytestEntry, ...]]:
    """Gives the entries, with more steps for each script that is short and whose config sets none."""
    # A checkpoint to resume from is saved within the steps.
    longer = {
        each: replace(each, script=each.script.model_copy(update={"steps": MAX_STEPS}))
        for each in entries
        if isinstance(each, ScriptEntry) and each.script.steps is None and not each.script.resume
    }
    if not longer:
        return tuple(entries)
    timed = [replace(each, seconds=MAX_SECONDS) for each in longer.values()]
    grid = yield requests_for(timed, {smallest: None}, head, Mode.PLAIN)
    short: dict[PytestEntry, PytestEntry] = {
        old: new
        for old, new in longer.items()
        if passing(row := grid.row(new.test)) and DEFAULT_STEPS <= row[smallest].steps < MAX_STEPS
    }
    return tuple(short.get(each, each) for each in entries)
