"""What a budget is spent on first."""

from types import SimpleNamespace

import pytest

from bot.model import Status
from bot.policy import Policy
from bot.run import pytest as runner
from bot.run.plan import MIN_TESTS_TO_PUT_OFF
from bot.run.results import Run, not_run
from bot.run.topology import Topology, plain
from bot.selection.entries import PytestEntry
from tests.run.running import survey

NOTE = """
import os, time
def note(word):
    with open(os.environ["LOG"], "a") as log:
        print(word, file=log)
def wait_for(word):
    while word not in open(os.environ["LOG"]).read().split():
        time.sleep(0.01)
"""


@pytest.fixture
def swept(repo, tmp_path, monkeypatch):
    def run(files, entries, counts, cores):
        repo.write({"conftest.py": "", "notes.py": NOTE, **files})
        (log := tmp_path / "log").touch()
        monkeypatch.setattr(runner, "cores", lambda: cores)
        grid = survey(repo.root, entries, Policy(counts=counts, env={"LOG": str(log)}))
        assert {result.status for test in grid.defined for result in grid.row(test).values()} == {
            Status.PASSED
        }
        return grid, log.read_text().split()

    return run


def long_file(last):
    old = "".join(f"def test_{n}(): note('old'); SEEN.append(1)\n" for n in range(MIN_TESTS_TO_PUT_OFF))
    unedited = tuple(range(line, line + 1) for line in range(3, 3 + MIN_TESTS_TO_PUT_OFF))
    text = f"from notes import note\nSEEN = []\n{old}def test_new(): {last}\n"
    return {"test_a.py": text}, [PytestEntry("test_a.py", later=unedited)]


def test_the_edited_tests_of_a_long_file_run_first_and_are_reported_in_their_place(swept):
    grid, log = swept(*long_file("note('new')"), counts=(1, 2), cores=1)
    assert log[0] == "new"
    assert sorted(log) == ["new"] * 2 + ["old"] * 2 * MIN_TESTS_TO_PUT_OFF
    assert list(grid.defined)[-1] == "test_a.py::test_new"


def test_an_edited_test_that_builds_on_those_before_it_gets_them(swept):
    grid, _ = swept(*long_file("assert SEEN"), counts=(1, 2, 4), cores=2)
    assert list(grid.row("test_a.py::test_new")) == list(plain([1, 2, 4]))


def test_far_files_give_up_their_core_between_two_tests(swept):
    # The near file's first count ends only once its second has a core, and the far file has the other one.
    near = """
        import os
        from notes import note, wait_for
        wait_for("far")
        def test_near():
            note(f"near{os.environ['XLA_FLAGS'][-1]}")
            wait_for("near2")
    """
    far = """
        import os, time, pytest
        from notes import note
        @pytest.mark.parametrize("n", range(200))
        def test_far(n):
            note("far")
            if "near2" not in open(os.environ["LOG"]).read():
                time.sleep(0.1)
    """
    entries = [PytestEntry("test_near.py"), PytestEntry("test_far.py", distance=1)]
    _, log = swept({"test_near.py": near, "test_far.py": far}, entries, counts=(1, 2), cores=2)
    assert log.index("near2") < 200


def test_calls_are_replayed_before_the_budget_ends(repo, tmp_path, monkeypatch):
    share = """
        def share(items, rank, world_size):
            each = len(items) // world_size
            return items[rank * each : (rank + 1) * each]
    """
    spent = tmp_path / "spent"
    tests = f"""
        import json, os, time
        from shares import share

        def test_share():
            assert share(list(range(8)), 0, 2) == [0, 1, 2, 3]
            time.sleep(max(0, json.load(open(os.environ["RANKSWEEP_JOB"]))["replay_by"] - time.monotonic()))

        def test_endless():
            open({str(spent)!r}, "w").close()
            time.sleep(600)
    """
    repo.write({"shares.py": share, "test_a.py": tests})
    # The budget ends once the endless test has begun, and replay is due after 2 s.
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: 1e99 if spent.exists() else 0))
    monkeypatch.setattr(runner, "SHARE_FOR_REPLAY", 118 / 120)
    grid = survey(repo.root, [PytestEntry("test_a.py")], Policy(counts=(2,)))
    assert [replay.function for replay in grid.row("test_a.py::test_share")[Topology(2)].replays] == ["share"]


def test_a_file_that_asks_for_the_count_on_import_does_not_send_other_files_to_every_count(swept):
    start = "import jax\nfrom notes import note\n"
    files = {
        "test_a.py": f"{start}FIRST = jax.devices()[0]\ndef test_it(): note('once')",
        "test_b.py": f"{start}first, *others = jax.devices()\ndef test_it(): note('each')",
    }
    _, log = swept(files, list(map(PytestEntry, files)), counts=(1, 2, 4), cores=2)
    assert sorted(log) == ["each", "each", "each", "once"]


def test_a_long_file_that_does_not_load_says_so_although_its_other_tests_get_no_time(repo, monkeypatch):
    files, entries = long_file("pass")
    repo.write({"conftest.py": "", "test_a.py": files["test_a.py"]})
    run = runner.Batch.run

    def first_only(batch, submit):
        late = {on: Run(files={"test_a.py": not_run("no time")}) for on in plain((1, 2))}
        return late if batch._tasks[0].entries[0].inverted else run(batch, submit)

    monkeypatch.setattr(runner.Batch, "run", first_only)
    row = survey(repo.root, entries, Policy(counts=(1, 2))).row("test_a.py")
    assert ["No module named 'notes'" in each.why for each in row.values()] == [True, True]
