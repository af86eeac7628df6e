"""Holds the simulation to the outcomes of real GPUs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bot.analysis.codebase import Codebase
from bot.model import Kind, Status
from bot.policy import Policy
from bot.render.failures import describe
from bot.run.executor import LocalExecutor
from bot.run.requests import Budget, Mode, requests_for
from bot.run.topology import Topology
from bot.selection.entries import PytestEntry
from tests.conformance.__main__ import differs, observe
from tests.conformance.row import Outcome
from tests.conformance.rows import ROWS
from tests.conftest import PYTHON, Repo

FILES = {
    "test_rows.py": """
        import pytest
        from conformance.rows import ROWS

        @pytest.mark.parametrize("name", ROWS)
        def test_row(name):
            ROWS[name].launch()
    """,
    # A spawned rank imports the module of its function, and no other test's.
    "test_spawning.py": """
        import library
        import pytest
        import torch
        from conformance.cuda import keep_own_device, sums_on
        from conformance.row import Row, join

        def own_device(rank, size):
            keep_own_device(rank)
            join()
            sums_on("cuda", size)

        @pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        def test_the_import_starts_the_driver():
            Row(own_device, None, "", 2, 2, "", "").launch()

        def by_global_rank(rank, size):
            join()
            torch.cuda.set_device(torch.distributed.get_rank())
            library.use_current_device()

        def test_the_harness_sets_the_device():
            Row(by_global_rank, None, "", 2, 2, "", "").launch()
    """,
}
LIBRARY = """
    import torch

    def use_current_device():
        with torch.cuda.stream(torch.cuda.current_stream()):
            torch.ones(1, device=torch.cuda.current_device())
"""
DEVICES = Topology(4)


@pytest.fixture(scope="module")
def simulated(request, tmp_path_factory):
    """Runs the rows that this run's tests ask about, as each starts ranks."""
    own = (each for each in request.session.items if each.module is request.module)
    names = [each.callspec.params["name"] for each in own if hasattr(each, "callspec")]
    repo = Repo(tmp_path_factory.mktemp("conformance") / "repo")
    ours = shutil.ignore_patterns("test_*", "__pycache__")
    shutil.copytree(Path(__file__).parent, repo.root / "conformance", ignore=ours)
    repo.commit({**FILES, "library.py": LIBRARY})
    rows = PytestEntry("test_rows.py", names=tuple(f"test_row[{name}]" for name in names))
    entries = [rows] * bool(names) + [PytestEntry("test_spawning.py")]
    requests = requests_for(entries, {DEVICES: None}, Codebase(repo.root), Mode.PLAIN)
    with LocalExecutor(Path(PYTHON), Policy(env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}), bool) as executor:
        return executor.run(requests, Budget("", 600)).runs[DEVICES].tests


def outcome_of(result):
    if result.status is Status.FAILED:
        return Outcome.HANGS if result.failure.finding_kind is Kind.HANG else Outcome.FAILS
    return {Status.PASSED: Outcome.PASSES, Status.NEEDS_GPU: Outcome.UNKNOWN}.get(result.status)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * bool(at % 3)) for at, name in enumerate(ROWS)]
)
def test_the_simulation_agrees(simulated, name):
    row, result = ROWS[name], simulated[f"test_rows.py::test_row[{name}]"]
    said = result.why or (describe(result.failure) if result.failure else "")
    allowed = (Outcome.HANGS, Outcome.FAILS) if row.real is Outcome.UNDEFINED else (row.real,)
    assert outcome_of(result) in allowed, said
    assert re.search(row.reported, said)


def test_a_forked_rank_has_the_driver_that_its_own_imports_would_start(simulated):
    result = simulated["test_spawning.py::test_the_import_starts_the_driver"]
    assert result.failure.wrong_device.why == "driver"


def test_the_current_device_is_no_global_rank_to_the_code_under_test(simulated):
    assert simulated["test_spawning.py::test_the_harness_sets_the_device"].status is Status.PASSED


def test_hardware_differs_by_its_outcome_or_its_error():
    refused, unknown = ROWS["a_cpu_tensor_is_refused"], ROWS["two_groups_in_opposite_orders"]
    assert not differs(refused, Outcome.FAILS, "No backend type associated with device type cpu")
    assert differs(refused, Outcome.FAILS, "out of memory") and differs(refused, Outcome.PASSES, "")
    assert not differs(unknown, Outcome.HANGS, "")


def test_a_row_that_does_not_end_hangs():
    assert observe("gloo_matches_tags", 0.01) == (Outcome.HANGS, "")


@pytest.mark.slow
def test_a_machine_runs_the_rows_that_it_has_gpus_for(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    said = subprocess.check_output([sys.executable, "-m", "tests.conformance"], text=True)
    assert said.endswith(f"passes   gloo_matches_tags\n1 run, 0 differ, {len(ROWS) - 1} need more GPUs\n")
