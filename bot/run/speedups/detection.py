"""Passes on what a detection pass finds to the counts that run beside it."""

import json
import threading
import time
from collections.abc import Collection, Mapping
from pathlib import Path


class Detection:
    def __init__(self, file: Path) -> None:
        """`file` is read by `probe.following.Follower`."""
        self.file, self._stream = file, file.open("w", buffering=1)
        self._over, self._ended = threading.Event(), 0.0
        self._independent: frozenset[str] = frozenset()
        # Whether the counts were let start before the pass ended.
        self.is_followed = False

    @property
    def seconds_over(self) -> float:
        return time.monotonic() - self._ended if self._over.is_set() else 0

    def add(self, test: str, is_independent: bool, can_fork: bool) -> None:
        """The counts may start once they have a test to run, and need not collect for themselves."""
        self._write({test: is_independent})
        self.is_followed |= can_fork and not is_independent

    def end(self, independent: Collection[str]) -> None:
        self._independent, self._ended = frozenset(independent), time.monotonic()
        self._over.set()
        self._write({})

    def close(self) -> None:
        self._stream.close()

    def independent(self) -> frozenset[str]:
        """Waits for the end of the pass: one that starts again may take back what it has said."""
        self._over.wait()
        return self._independent

    def _write(self, is_independent: Mapping[str, bool]) -> None:
        print(json.dumps(is_independent), file=self._stream)
