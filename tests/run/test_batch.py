import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from bot.model import Status
from bot.policy import Policy
from bot.run import pytest as runner
from bot.run.scheduler import Scheduler
from bot.selection.entries import PytestEntry
from tests.run.running import statuses, survey


def test_what_the_detection_pass_found_before_the_budget_ran_out_is_kept(repo, monkeypatch):
    repo.write({"test_a.py": "import time\ndef test_quick(): pass\ndef test_slow(): time.sleep(600)\n"})

    def spend_the_budget(progress):
        if progress.endswith(" 1 result"):
            monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: float("inf")))

    grid = survey(repo.root, [PytestEntry("test_a.py")], Policy(counts=(1, 2, 4)), progress=spend_the_budget)
    assert runner.time is not time
    assert statuses(grid) == {
        "test_a.py::test_quick": [Status.PASSED] * 3,
        "test_a.py::test_slow": [Status.NOT_RUN] * 3,
    }


def test_a_free_core_goes_to_the_nearest_files_that_wait():
    busy, order = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(busy.wait)
        scheduler = Scheduler(pool)
        for place, name in ((1, "far"), (0, "near"), (0, "near, at the next count")):
            scheduler.submit(place, lambda name=name: order.append(name))
        scheduler.submit(0, lambda: order.append("withdrawn")).cancel()
        busy.set()
    assert order == ["near", "near, at the next count", "far"]
