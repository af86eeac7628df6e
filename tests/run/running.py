"""Runs entries through the executor, in this process."""

import sys
from pathlib import Path

from bot.analysis.codebase import Codebase
from bot.run.executor import LocalExecutor
from bot.run.requests import Budget, Mode, requests_for
from bot.run.topology import plain


def survey(root, entries, policy, seconds=120, progress=bool, **options):
    policy = policy.model_copy(update={"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **policy.env}})
    requests = requests_for(entries, dict.fromkeys(plain(policy.counts)), Codebase(root), Mode.SURVEY)
    with LocalExecutor(Path(sys.executable), policy, progress, **options) as executor:
        return executor.run(requests, Budget("", seconds))


def statuses(grid):
    return {test: [result.status for result in grid.row(test).values()] for test in grid.defined}
