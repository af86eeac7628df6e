"""Holds pytest's ranks together between tests, so that each test is judged on its own."""

import os
import time

from ..project import Project
from .monitor import RankMonitor
from .table import Table

POLL_SECONDS = 0.005


class Lockstep:
    def __init__(self, project: Project, monitor: RankMonitor, rank: int, size: int) -> None:
        self.rank, self._member = rank, monitor
        self._table = Table(os.path.join(project.scratch, "lockstep"), rank, size)
        monitor.launched_as(rank, size)

    def meet(self, outcome: str = "") -> bool:
        """Waits for all ranks, and says whether they came with the same outcome."""
        row = self._table.append(outcome)
        while not self._table.is_full(row):
            time.sleep(POLL_SECONDS)
        return not self._table.disagrees(row)

    def end_test(self, failed: bool) -> bool:
        """Says whether the ranks are still in step. If not, new ones must take up the other tests."""
        self._member.leave()
        return self.meet(str(failed)) & self.meet(str(self.rank if self._member.is_out_of_step else ""))
