"""Shows how far a check has come, and what it has found so far."""

import shutil
import threading
import time
from collections.abc import Callable, Sequence
from typing import Self, TextIO

from bot.model import Finding, Level
from bot.render.early import MAX_FINDINGS
from bot.render.words import one_line
from bot.run.first_failures import QUIET_SECONDS

SECONDS_BETWEEN_LINES = 20


class Progress:
    """A terminal gets one line that rewrites itself, and a log a line now and then."""

    def __init__(
        self, stream: TextIO, worded: Callable[[Finding], str], every: float = SECONDS_BETWEEN_LINES
    ) -> None:
        self._stream, self._worded, self._every = stream, worded, every
        self._latest, self._start, self._ended = "", time.monotonic(), threading.Event()
        self._lock = threading.RLock()
        self._told: list[Finding] = []
        # A short check prints its findings once, in the report.
        self._held: list[Finding] | None = []

    def __enter__(self) -> Self:
        threading.Thread(target=self._release, daemon=True).start()
        if not self._stream.isatty():
            threading.Thread(target=self._log, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._ended.set()
            self.show("")

    def show(self, text: str) -> None:
        with self._lock:
            self._latest = one_line(text)
            if self._stream.isatty():
                width = shutil.get_terminal_size().columns - 1
                print(f"\r\x1b[K{self._latest[:width]}", end="", file=self._stream, flush=True)

    def announce(self, findings: Sequence[Finding]) -> None:
        with self._lock:
            if self._held is not None:
                self._held += findings
                return
            for each in findings:
                is_new = not any(_is_same(each, told) for told in self._told)
                if is_new and each.level is not Level.NOTE and len(self._told) < MAX_FINDINGS:
                    self._told.append(each)
                    self._print(self._worded(each))

    def _print(self, text: str) -> None:
        with self._lock:
            latest = self._latest
            if not self._ended.is_set():
                self.show("")
                print(text, file=self._stream, flush=True)
                self.show(latest)

    def _release(self) -> None:
        self._ended.wait(QUIET_SECONDS)
        with self._lock:
            held, self._held = self._held, None
            self.announce(held or ())

    def _log(self) -> None:
        while not self._ended.wait(self._every):
            seconds = time.monotonic() - self._start
            self._print(f"ranksweep: after {seconds:.0f} s, {self._latest or 'reading the code'}")


def _is_same(new: Finding, told: Finding) -> bool:
    """A finding may move to another line once more of the sweep is known."""
    return new.location == told.location or not set(new.tests).isdisjoint(told.tests[:1])
