"""Lets a count's process run beside the detection pass, and leave out the tests that the pass settles."""

import json
import time
from collections.abc import Callable
from io import FileIO
from typing import TypeVar

_T = TypeVar("_T")
POLL_SECONDS = 0.02


class Follower:
    def __init__(self, file: str) -> None:
        """Each line of `file` maps tests to whether they are count-independent. An empty map is the last."""
        # Bound now: a fixture may have these patched when we need them.
        self._file, self._sleep, self._loads = FileIO(file), time.sleep, json.loads
        self._independent: dict[str, bool] = {}
        self._unread, self._is_over = b"", False

    def settle(self, items: list[_T], start: int, id_of: Callable[[_T], str]) -> None:
        """Removes items from `start` on until two are due, as pytest tears one down for the next."""
        at = start
        while at < min(start + 2, len(items)):
            if self._is_independent(id_of(items[at])):
                del items[at]
            else:
                at += 1

    def _is_independent(self, test: str) -> bool:
        while test not in self._independent and not self._is_over:
            *lines, self._unread = (self._unread + self._file.readall()).split(b"\n")
            for found in map(self._loads, lines):
                self._independent |= found
                self._is_over |= not found
            if not lines:
                self._sleep(POLL_SECONDS)
        return self._independent.get(test, False)
