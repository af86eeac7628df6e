"""One process's training in one test: what it tells the parent, and the files it leaves for one device."""

from __future__ import annotations

import glob
import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from ..protocol import Location, RepeatEnded, Setup, Step, Trained
from .sketch import identifying, row_digests

if TYPE_CHECKING:
    from ..instruments import Instruments

# How many updates are compared, and of how many the learning rate and the epoch are noted.
STEPS = 5
MAX_UPDATES = 20_000
# A rank tells its samples apart until it has seen so many, or so many bytes of them.
MAX_SAMPLES, MAX_SAMPLE_BYTES = 2**14, 2**26


class Session:
    def __init__(self, instruments: Instruments, rank: int, size: int) -> None:
        job, test = instruments.job.training, instruments.shared.test
        assert job
        self.instruments, self.project, self.job = instruments, instruments.project, job
        self.rank, self.size = rank, size
        self._folder, self._id = os.path.join(job.folder, test.hex()), os.urandom(4).hex()
        paces = job.paces or {}
        self.pace = next((each for name, each in paces.items() if instruments.shared.key(name) == test), None)
        script = instruments.job.script
        self.is_resumed = bool(script and script.saved_on)
        # A checkpoint's run must also show the step that follows it.
        self.steps = STEPS + self.is_resumed
        # One device cannot repeat a run of JAX's hosts, as each sees only a part of an array.
        is_repeated = not (instruments.is_host or self.is_resumed or job.is_unequal)
        self.leaves_files = size > 1 and job.paces is None and is_repeated
        self._has_written, self._setups = False, dict[int, Setup]()
        self._tells_samples, self._samples, self._bytes = bool(script) and not self.pace, 0, 0

    def send(
        self,
        step: Step | None,
        setup: Setup | None,
        rank: int | None = None,
        rate: float | None = None,
        epoch: tuple[str, Location] | None = None,
    ) -> None:
        rank = self.rank if rank is None else rank
        news = setup if setup != self._setups.get(rank) else None
        self._setups.update({rank: setup} if setup else {})
        self.instruments.channel.send(Trained(self._id, rank, self.size, step, news, rate, epoch))

    def digests(self, arrays: Iterable[Any]) -> list[int]:
        """Reads only as many of a batch's NumPy arrays as it needs."""
        if not self._tells_samples:
            return []
        batch = identifying(arrays)
        self._samples += len(batch[0])
        self._bytes += sum(each.nbytes for each in batch)
        return row_digests(batch)

    def send_samples(self, digests: Sequence[int]) -> None:
        """Is called for each update."""
        if digests and self._tells_samples:
            self._tells_samples = self._samples < MAX_SAMPLES and self._bytes < MAX_SAMPLE_BYTES
            told = Trained(
                self._id, self.rank, self.size, samples=(*digests,), is_last_told=not self._tells_samples
            )
            self.instruments.channel.send(told)

    def give_up(self, error: Exception, setup: Setup, rank: int | None = None) -> None:
        """Says why the training is not followed any further. A repeat on one device ends here."""
        is_ours = isinstance(error, CannotRepeat)
        why = str(error) if is_ours else f"it could not be followed: {type(error).__name__}: {error}"
        self.send(None, replace(setup, why=why.partition("\n")[0][:300]), rank)
        if self.pace:
            self.end()

    def path(self, name: str) -> str:
        """Gives a file that all topologies share. Its name must follow from its contents."""
        return os.path.join(os.path.dirname(self.job.folder), name)

    def write(self, record: object) -> None:
        os.makedirs(self._folder, exist_ok=True)
        with open(f"{self._folder}/rank{self.rank:03}", "ab" if self._has_written else "wb") as file:
            pickle.dump(record, file, pickle.HIGHEST_PROTOCOL)
        self._has_written = True

    def read(self) -> list[Iterator[Any]]:
        """Gives each rank's records."""
        return [*map(_records, sorted(glob.glob(f"{glob.escape(self._folder)}/rank*")))]

    def uncounted(self) -> AbstractContextManager[None]:
        """Covers updates that are ours, and no step of the script."""
        return progress.uncounted() if (progress := self.instruments.progress) else nullcontext()

    def end(self) -> NoReturn:
        """Ends the test or script, which has nothing more to show."""
        self.instruments.channel.send(RepeatEnded())
        if self.instruments.progress:
            sys.stdout.flush()
            os._exit(0)
        raise SystemExit


def _records(path: str) -> Iterator[Any]:
    # A stopped rank may have left half a record.
    with open(path, "rb") as file, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(file)


class CannotRepeat(Exception):
    """One device cannot be given what the ranks had. The message is for the user."""
