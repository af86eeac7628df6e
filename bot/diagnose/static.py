"""Applies the static rules to the code that a review is about."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bot.diagnose.evidence import Evidence
from bot.model import Unchecked
from bot.policy import Policy
from bot.rules import changed_scope, suspect
from bot.rules.evidence import StaticEvidence
from bot.run.results import Grid
from bot.selection.change import Change

_TOO_NEW = "its tests ran, but its syntax is newer than the rules can read"


@dataclass(frozen=True)
class RuleResults:
    reported: list[StaticEvidence]
    # In other code that a test with evidence ran. These only help to place that evidence.
    clues: list[StaticEvidence]
    unchecked: list[Unchecked]
    files_read: int


def apply_rules(
    change: Change, grid: Grid, evidence: Sequence[Evidence], policy: Policy, seconds: float = math.inf
) -> RuleResults:
    head, scope, seconds = change.head, _scope(change, grid, policy), min(seconds, policy.budget)
    reported, unreadable = suspect(head, change.base, scope, policy.counts, seconds)
    behind = grid.code_run_by({each.test for each in evidence})
    known = {place for each in reported for place in (each.location, *each.copies)}
    clues = suspect(head, change.base, behind, policy.counts, seconds)[0] if behind else []
    clues = [each for each in clues if each.location not in known]
    head.memo.prune()
    # The project's interpreter ran these files, so their syntax is not at fault.
    ran = grid.code_run_by(grid.defined) if unreadable else {}
    too_new = {each.what for each in unreadable if each.what in ran and head.has_syntax_error(each.what)}
    unreadable = [
        Unchecked(what=each.what, why=_TOO_NEW) if each.what in too_new else each for each in unreadable
    ]
    return RuleResults(reported, clues, unreadable, len(scope) - len(unreadable))


def _scope(change: Change, grid: Grid, policy: Policy) -> dict[str, Collection[int] | None]:
    """Gives the lines to read by file, where None stands for a whole file."""
    if change.named is None:
        changed = changed_scope(change.base.diff if change.base else ())
        return {path: lines for path, lines in changed.items() if policy.covers(path)}
    ran = grid.code_run_by(grid.defined)
    # Naming one test does not ask about the others in its file.
    in_part = {entry.path for entry in change.selection.entries if entry.names and entry.path in ran}
    return {
        **{path: lines for path, lines in ran.items() if path in in_part or policy.covers(path)},
        **{path: None for path in change.named if path not in in_part},
    }
