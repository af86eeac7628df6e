"""Replays a rank's calls in a fork, since the rank has work left and a replay cuts its process off."""

import os
import signal
import sys
import time
from contextlib import suppress

from ....channel import Channel
from ....project import Project
from ....protocol import ProbeJob
from ....replay.queue import ReplayQueue
from ....replay.run import MAX_SECONDS, replay_all

POLL_SECONDS = 0.005


class ForkedReplay:
    def __init__(self, job: ProbeJob, project: Project) -> None:
        self._job, self._project = job, project
        self.queue = ReplayQueue(job, project)
        self._played: set[object] = set()

    def play(self) -> bool:
        """Replays the calls that are new. Gives False if that did not come to its end."""
        kept = [each for each in self.queue.tests.pop("", ()) if each.identity not in self._played]
        if not kept:
            return True
        self._played.update(each.identity for each in kept)
        if pid := os.fork():
            return _ends_well(pid, (len(kept) + 1) * MAX_SECONDS)
        try:
            self.queue.tests[""] = dict.fromkeys(kept)
            # A fork has none of the threads of PyTorch's pool.
            sys.modules["torch"].set_num_threads(1)
            # The only channel left open, so that what a replay does to the devices is not reported.
            replay_all(self.queue, self._job, Channel(self._job.messages, self._project))
            os._exit(0)
        finally:
            os._exit(1)


def _ends_well(pid: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    # The project may collect its children by itself.
    with suppress(ChildProcessError):
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
            time.sleep(POLL_SECONDS)
        return ended[1] == 0
    return True
