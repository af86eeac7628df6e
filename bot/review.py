"""The whole review of one checkout. It knows nothing of GitHub."""

import math
from dataclasses import replace
from pathlib import Path

from bot.diagnose.findings import conclude
from bot.diagnose.lab import Lab
from bot.diagnose.reading import apply_rules
from bot.diagnose.reporting import write_report
from bot.fixes.mender import Mender
from bot.model import Report
from bot.policy import Policy
from bot.run.gpus import Gpus
from bot.run.interpreter import Interpreter
from bot.run.survey import survey
from bot.run.sweeper import Progress
from bot.selection.change import Change
from bot.selection.extra_tests import ExtraTests


def review(
    change: Change,
    policy: Policy,
    python: Path | None,
    progress: Progress,
    gpus: Gpus | None = None,
    also: ExtraTests | None = None,
    deadline: float = math.inf,
    started: Interpreter | None = None,
) -> Report:
    """With no interpreter, only the rules are applied and none of the project's code runs."""
    # The subject is the change, and the tests that it reaches.
    change = replace(change, selection=also.selection) if also else change
    head = change.head
    with Interpreter.of(python or Path(), started) as interpreter:
        lab = Lab(change, policy, python, interpreter, progress, gpus, deadline)
        # Run the tests at every count, and see again in a new process whatever differs.
        grid = survey(lab.sweeper(head), lab.targets, lab.all_counts, lab.cache)
        seen = lab.examine(grid)
        # Ask whether the base commit has it too.
        symptoms = lab.compare_with_base(seen.symptoms)
        # Read the code for what no test showed.
        rules = apply_rules(change, grid, symptoms, policy)
        # Try edits in a scratch copy. The smallest that makes the tests pass names the cause, and is the fix.
        mender = Mender(lab, grid, rules)
        # Join what was suspected with what was seen: one finding for each cause.
        findings, suppressed = conclude(symptoms, rules, grid, head, mender)
    # Run the downstream suites, say what was not checked, and give the verdict.
    return write_report(lab, grid, seen, rules, findings, suppressed, also)
