import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from bot.analysis.codebase import Codebase
from bot.model import Status
from bot.policy import Policy
from bot.run.batch import Batch
from bot.run.interpreter import Interpreter
from bot.run.plan import plan
from bot.run.results import Grid
from bot.run.runner import Stage
from bot.run.turns import Turns
from bot.run.workspace import Workspace
from bot.selection.entries import PytestEntry


def test_what_a_scout_found_before_the_budget_ran_out_is_kept(repo):
    repo.write({"test_a.py": "import time\ndef test_quick(): pass\ndef test_slow(): time.sleep(600)\n"})
    (tasks,) = plan([PytestEntry("test_a.py")], dict.fromkeys((1, 2, 4)), record=False)
    spent = threading.Event()
    with Interpreter(Path(sys.executable)) as python, ThreadPoolExecutor(1) as pool:
        stage = Stage(python, Workspace(Codebase(repo.root)), Policy(), None)
        tasks = [replace(task, shortcuts=True) for task in tasks]
        grid = Grid(Batch(stage, tasks, spent.is_set, spent.set).run(pool.submit))
    assert {test: [result.status for result in grid.row(test).values()] for test in grid.defined} == {
        "test_a.py::test_quick": [Status.PASSED] * 3,
        "test_a.py::test_slow": [Status.NOT_RUN] * 3,
    }


def test_a_free_core_goes_to_the_nearest_files_that_wait():
    busy, order = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(busy.wait)
        turns = Turns(pool)
        for place, name in ((1, "far"), (0, "near"), (0, "near, at the next count")):
            turns.submit(place, lambda name=name: order.append(name))
        turns.submit(0, lambda: order.append("withdrawn")).cancel()
        busy.set()
    assert order == ["near", "near, at the next count", "far"]
