"""Runs pytest as every rank, as `torchrun -m pytest` does, and detects tests written for that."""

import os
import re
from collections.abc import Collection

from ..names import is_test_code
from ..project import Project
from ..protocol import Outcome, ProbeJob
from ..start.handover import HOST_VARIABLE
from ..variables import on_reading, reading_frame

VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
WORKER_VARIABLE = "PYTEST_XDIST_WORKER"
EXPECTED_TO_FAIL = "expected to fail"
_NAMES_VARIABLE = re.compile(r"\b((LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT))\b")


def become_ranks(job: ProbeJob) -> int:
    """Forks the other ranks, and gives each process its own."""
    rank = next((rank for rank in range(1, job.processes) if os.fork() == 0), 0)
    os.environ.update({name: str(value) for name, value in _variables(job, rank).items()})
    return rank


def _variables(job: ProbeJob, rank: int) -> dict[str, object]:
    if job.launch == "processes":
        return {HOST_VARIABLE: rank}
    host, local = divmod(rank, job.local_count)
    found: dict[str, object] = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "WORLD_SIZE": job.count}
    if job.launch == "workers":
        return found | {WORKER_VARIABLE: f"gw{rank}", f"{WORKER_VARIABLE}_COUNT": job.count}
    if job.launch != "ranks":
        # A test for one rank takes the first device, so each rank has only its own.
        return found | {"RANK": rank, "LOCAL_RANK": 0, "CUDA_VISIBLE_DEVICES": rank}
    found |= {"RANK": rank, "LOCAL_RANK": local, "LOCAL_WORLD_SIZE": job.local_count}
    return found | {HOST_VARIABLE: host, "GROUP_RANK": host, "TORCHELASTIC_RUN_ID": "none"}


class LauncherDetector:
    """Notices test code that looks for a launcher's variables and finds none. Libraries always look."""

    def __init__(self, project: Project, test_files: Collection[str]) -> None:
        self._project, self._test_files = project, test_files
        # The file that looked, and the variable.
        self._while_loading: set[tuple[str, str]] = set()
        self._missed = self._while_loading

        @on_reading
        def reading(name: str, value: str | None) -> None:
            if (
                value is None
                and name in (*VARIABLES, WORKER_VARIABLE)
                and is_test_code(path := reader(project))
            ):
                self._missed.add((path, name))

    def start(self) -> None:
        self._missed = set(self._while_loading)

    def _missed_by(self, file: str) -> set[str]:
        return {name for path, name in self._missed if path == file or path not in self._test_files}

    def wants_workers(self, file: str, fixtures: Collection[str]) -> bool:
        """Whether it asks which of xdist's workers it is, and has no other way to know its rank."""
        missed = self._missed_by(file)
        return ("worker_id" in fixtures or WORKER_VARIABLE in missed) and missed.isdisjoint(VARIABLES[:2])

    def wants_launcher(self, file: str, outcome: Outcome, joined: bool) -> bool:
        """`joined` says that pytest's own process became a rank in this test."""
        missed = self._missed_by(file) - {WORKER_VARIABLE}
        if joined and "WORLD_SIZE" in missed:
            return True
        if outcome.status == "skipped":
            # An expected failure has run, and to start it as ranks would import the project in each.
            is_skip = not outcome.why.startswith(EXPECTED_TO_FAIL)
            return bool(
                (missed and is_skip) or _NAMES_VARIABLE.search(outcome.why) or "torchrun" in outcome.why
            )
        said = outcome.raised.message.partition("\n")[0] if outcome.raised else ""
        if outcome.raised and outcome.raised.type == "StartsPytestAgain":
            return said.isdecimal()
        return bool(_NAMES_VARIABLE.search(said) or (missed and "group has not been initialized" in said))


def reader(project: Project) -> str:
    """Gives the project's file that is reading a variable, or nothing if a library is."""
    frame = reading_frame()
    return (frame and project.path(frame.f_code.co_filename)) or ""
