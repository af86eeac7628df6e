"""Which code the rules read."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bot.diagnose.symptom import Symptom
from bot.model import Unchecked
from bot.policy import Policy
from bot.rules import changed_scope, suspect
from bot.rules.evidence import StaticEvidence
from bot.run.results import Grid
from bot.selection.change import Change


@dataclass(frozen=True)
class Suspicions:
    reported: list[StaticEvidence]
    # In code outside the subject that a symptom's test ran. These only help to place the symptom.
    clues: list[StaticEvidence]
    unchecked: list[Unchecked]
    files_read: int


def apply_rules(change: Change, grid: Grid, symptoms: Sequence[Symptom], policy: Policy) -> Suspicions:
    scope = _scope(change, grid, policy)
    reported, unreadable = suspect(change.head, change.base, scope, policy.counts, policy.budget)
    behind = grid.code_run_by({symptom.test for symptom in symptoms})
    known = {place for suspicion in reported for place in (suspicion.location, *suspicion.copies)}
    clues = suspect(change.head, change.base, behind, policy.counts, policy.budget)[0] if behind else []
    clues = [clue for clue in clues if clue.location not in known]
    change.head.memo.prune()
    ran = grid.code_run_by(grid.defined) if unreadable else {}
    unreadable = [_too_new(item) if item.what in ran else item for item in unreadable]
    return Suspicions(reported, clues, unreadable, len(scope) - len(unreadable))


def _too_new(item: Unchecked) -> Unchecked:
    """The project's interpreter ran the file, so its syntax is not at fault."""
    if not item.why.startswith("SyntaxError"):
        return item
    ours = "{}.{}".format(*sys.version_info)
    why = f"its tests ran, but the rules cannot read syntax newer than ranksweep's own Python, {ours}"
    return Unchecked(what=item.what, why=why)


def _scope(change: Change, grid: Grid, policy: Policy) -> dict[str, Collection[int] | None]:
    if change.named is None:
        changed = changed_scope(change.base.diff if change.base else ())
        return {path: lines for path, lines in changed.items() if policy.covers(path)}
    ran = grid.code_run_by(grid.defined)
    # Naming one test does not ask about the others in its file.
    in_part = {target.path for target in change.selection.entries if target.names and target.path in ran}
    return {
        **{path: lines for path, lines in ran.items() if path in in_part or policy.covers(path)},
        **{path: None for path in change.named if path not in in_part},
    }
