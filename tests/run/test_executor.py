import sys
from pathlib import Path

import pytest

from bot.analysis.codebase import EditedCodebase
from bot.model import Status
from bot.policy import Policy
from bot.run.executor import LocalExecutor
from bot.run.requests import Budget, RunRequest
from bot.run.speedups import Speedup
from bot.run.topology import Topology, named
from bot.selection.entries import PytestEntry
from tests.projects import COUNT
from tests.run.running import statuses, survey

TESTS = """
    import os
    from devices import count

    def note(word):
        print(word, file=open(os.environ["DIARY"], "a"))

    note("collected")

    def test_any():
        note("ran")

    def test_few():
        assert count() < 4
"""


@pytest.mark.parametrize(
    ("without", "collected", "ran"),
    [
        (Speedup(0), 1, 1),
        (Speedup.PRELOAD, 1, 1),
        (Speedup.FORK_PER_COUNT, 4, 1),
        (Speedup.COUNT_INDEPENDENT, 1, 3),
        (Speedup.COMPILED_CODE, 1, 1),
        (Speedup.CACHE, 1, 1),
    ],
    ids=str,
)
def test_each_speedup_can_be_taken_out(repo, tmp_path, monkeypatch, without, collected, ran):
    repo.write({"devices.py": COUNT, "test_it.py": TESTS})
    monkeypatch.setenv("RANKSWEEP_CACHE", str(tmp_path / "cache"))
    policy = Policy(counts=(1, 2, 4), env={"DIARY": str(tmp_path / "diary")})
    grid = survey(repo.root, [PytestEntry("test_it.py")], policy, speedups=~without)
    assert statuses(grid) == {
        "test_it.py::test_any": [Status.PASSED] * 3,
        "test_it.py::test_few": [Status.PASSED, Status.PASSED, Status.FAILED],
    }
    assert sorted((tmp_path / "diary").read_text().split()) == ["collected"] * collected + ["ran"] * ran
    assert (tmp_path / "cache").exists() == (without is not Speedup.CACHE)


def test_a_plain_topology_reads_as_its_count():
    assert (str(Topology(4)), named([Topology(4), Topology(2)])) == ("4", "2 and 4 devices")
    assert str(Topology(4, 2, (("tp", 2),))) == "2 hosts \N{MULTIPLICATION SIGN} 2 devices, tp=2"


def test_an_edit_that_makes_a_test_hang_is_stopped_long_before_the_test_timeout(tree, monkeypatch):
    monkeypatch.setattr("bot.run.plan.MIN_PATIENCE_SECONDS", 1)
    head = tree({"test_it.py": "def test_it():\n    pass\n"})
    edited = EditedCodebase(head, {"test_it.py": b"import time\ndef test_it():\n    time.sleep(20)\n"})
    policy = Policy(counts=(1,), env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    with LocalExecutor(Path(sys.executable), policy, bool) as executor:
        grids = [
            executor.run([RunRequest(PytestEntry("test_it.py"), Topology(1), each)], Budget("", 60))
            for each in (head, edited)
        ]
    assert [statuses(each)["test_it.py::test_it"] for each in grids] == [[Status.PASSED], [Status.TIMED_OUT]]
