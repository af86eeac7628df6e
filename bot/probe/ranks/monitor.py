"""Reports what this process is doing as a rank: running, waiting in a collective, gone, or raising."""

import _thread
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ..channel import Channel
from ..protocol import Activity, Collective, DeviceUsed, Held, Locations, Raised, RankState
from .table import Table
from .waiting import WaitDetector, is_idle_worker

POLL_SECONDS = 0.2
# A launcher ends all ranks when one fails. The failing one first lets the others show where they stop.
LINGER_SECONDS = 5
# What gloo and the stores raise in a rank because of another. NCCL would go on waiting.
_FOR_A_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|connectFullMesh"
    r"|failed to recv|Connection was likely closed",
    re.IGNORECASE,
)
_TIMED_OUT = re.compile(
    r"Timed out (waiting|after)|wait timeout|Socket Timeout|monitoredBarrier", re.IGNORECASE
)


@dataclass(eq=False)
class PendingCollective:
    """A collective that this rank has entered, and the row in which the other ranks say that they have."""

    collective: Collective
    # None while the ranks of a world first meet.
    table: Table | None = None
    row: int = 0
    # Waiting in it takes some CPU time.
    polls: bool = False
    thread: int = field(default_factory=threading.get_ident)

    @property
    def is_met(self) -> bool:
        return self.table is not None and self.table.is_full(self.row) and not self.table.disagrees(self.row)

    def held_for(self, why: Held) -> "PendingCollective":
        return replace(self, collective=replace(self.collective, held=why))


class RankMonitor:
    rank: int | None
    _last: PendingCollective | None
    _under_way: Callable[[], PendingCollective | None]

    def __init__(self, channel: Channel, describe: Callable[[BaseException], Raised]) -> None:
        self._channel, self._describe = channel, describe
        self._pid: int | None = None
        # How many worlds it has begun to join, and whether it is in one.
        self.joins, self.is_in_group = 0, False
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    @property
    def is_rank(self) -> bool:
        """Whether this very process is a rank. Its forks, such as a data loader's workers, are not."""
        return self._pid == os.getpid()

    @property
    def size(self) -> int:
        """The size of the last world that this process has begun to join, or 0."""
        return self._size

    @property
    def is_out_of_step(self) -> bool:
        with self._lock:
            return self._unmet() is not None

    def launched_as(self, rank: int, size: int) -> None:
        self._start_watching()
        self.rank, self._size = rank, size

    def watch_unseen(self, under_way: Callable[[], PendingCollective | None]) -> None:
        """For a framework whose collectives cannot be seen: has it asked where the process may be waiting."""
        self._under_way, self._last = under_way, PendingCollective(Collective("", ()))

    def _start_watching(self) -> None:
        if not self.is_rank:
            self._pid = os.getpid()
            # Unknown to `threading`, where tests look for threads left behind.
            _thread.start_new_thread(self._watch, ())

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self.rank = None
        self._size, self._world, self._nccl = 0, "", False
        self._state = Activity.RUNNING
        self._last = None
        self._open: list[PendingCollective] = []
        self._settled: Table | None = None
        self._devices: set[int] = set()
        self._under_way = lambda: None

    @contextmanager
    def making_group(self, step: PendingCollective, rank: int | None = None, size: int = 0) -> Iterator[None]:
        """Covers the making of a group, which is a new world if `rank` is given."""
        self._start_watching()
        with self._lock:
            if rank is not None:
                self.rank, self._size, self._world, self._settled, self._open = rank, size, "", None, []
                self.joins += 1
                self._tell(Activity.RUNNING, step)
            self._open.append(step)
            self._last = step
        yield
        with self._lock:
            self._close(step)
            self.resume()

    def join(self, rank: int, size: int, world: str, nccl: bool, settled: Table) -> None:
        with self._lock:
            self.rank, self._size, self._world, self._nccl, self._settled = rank, size, world, nccl, settled
            self._devices, self._last = set(), None
            self._tell(Activity.RUNNING)

    def enter(self, step: PendingCollective) -> None:
        with self._lock:
            self._last = step
            if not step.is_met:
                self._open.append(step)
            self.resume()

    @contextmanager
    def starting(self, step: PendingCollective) -> Iterator[None]:
        """Takes back a step whose arguments are refused, since the other ranks go on waiting in it."""
        try:
            yield
        except Exception as error:
            if step.table and not (_FOR_A_PEER.search(str(error)) or _TIMED_OUT.search(str(error))):
                with self._lock:
                    step.table.write(step.row, None)
                    step.table = None
                    self._close(step)
            raise

    def _close(self, step: PendingCollective) -> None:
        with self._lock:
            self._open = [each for each in self._open if each is not step]

    def hold(self, step: PendingCollective, until: Callable[[], bool] = bool) -> None:
        """Keeps this thread waiting in a step, by default for ever."""
        step.polls, step.thread, pause = True, threading.get_ident(), 0.0005
        with self._lock:
            self._open = [step, *(each for each in self._open if each is not step)]
        while not until():
            time.sleep(pause := min(2 * pause, POLL_SECONDS / 4))
        self._close(step)

    def uses(self, device: int, stack: Callable[[], Locations]) -> None:
        with self._lock:
            if device not in self._devices:
                self._devices.add(device)
                self._channel.send(DeviceUsed(self._world, self.rank, device, stack()))

    def start_test(self, is_launched: bool) -> None:
        """A world that an earlier test has destroyed is none of this one's."""
        with self._lock:
            if self.joins and not self.is_in_group:
                self._world, self._last, self._settled = "", None, None
                self.rank, self._size = (self.rank, self._size) if is_launched else (None, 0)
            self.resume(anew=self.is_in_group or is_launched)

    def resume(self, anew: bool = False) -> None:
        with self._lock:
            if self.is_rank and (anew or self._state is not Activity.RUNNING):
                self._tell(Activity.RUNNING)

    def leave(self) -> None:
        with self._lock:
            if self.is_rank and self._state not in (Activity.RAISED, Activity.STRANDED):
                self._tell(Activity.LEFT)

    def raised(self, error: BaseException, linger: bool) -> None:
        with self._lock:
            message, waiting = str(error), self._unmet()
            is_timeout = isinstance(error, RuntimeError) and bool(_TIMED_OUT.search(message))
            if not self.is_rank or not (is_timeout or _FOR_A_PEER.search(message)):
                self._tell(Activity.RAISED, raised=self._describe(error))
            elif waiting and not (is_timeout and self._others_work()):
                self._tell(Activity.STRANDED, waiting)
            else:
                self._tell(Activity.CUT_OFF)
        deadline = time.monotonic() + LINGER_SECONDS
        while (
            linger and self._state is Activity.RAISED and self._others_work() and time.monotonic() < deadline
        ):
            time.sleep(POLL_SECONDS / 4)

    def _others_work(self) -> bool:
        if self._settled is None:
            return False
        self._settled.write(0, "settled")
        return not self._settled.is_full(0)

    def _unmet(self) -> PendingCollective | None:
        self._open = [step for step in self._open if not step.is_met]
        # A peer may have taken back the last step after it was met.
        is_taken_back = self._last and self._last.table and not self._last.is_met
        return next(iter(self._open), self._last if is_taken_back else None)

    def _watch(self) -> None:
        detector, idle = WaitDetector(), False
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                step = self._unmet() or self._under_way()
                if step and detector.waits(step.thread, step.polls):
                    if self._state is Activity.RUNNING:
                        self._tell(Activity.WAITING, step)
                elif is_idle_worker():
                    if self._state is Activity.RUNNING:
                        idle = True
                        self._tell(Activity.LEFT)
                elif self._state is Activity.WAITING or (idle and self._state is Activity.LEFT):
                    idle = False
                    self._tell(Activity.RUNNING)

    def _tell(
        self, state: Activity, step: PendingCollective | None = None, raised: Raised | None = None
    ) -> None:
        self._state, step = state, step or self._last
        if self._settled:
            self._settled.write(0, None if state is Activity.RUNNING else "settled")
        last = step.collective if step else None
        self._channel.send(
            RankState(os.getpid(), self.rank, self._size, self._world, self._nccl, state, last, raised)
        )
