"""Shows how far a check has come."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from bot.render.words import one_line

SECONDS_BETWEEN_LINES = 20


@contextmanager
def showing_progress(stream: TextIO, every: float = SECONDS_BETWEEN_LINES) -> Iterator[Callable[[str], None]]:
    """A terminal gets one line that rewrites itself, and a log a line now and then."""
    latest, start, ended = "", time.monotonic(), threading.Event()

    def show(text: str) -> None:
        nonlocal latest
        latest = one_line(text)
        if stream.isatty():
            width = shutil.get_terminal_size().columns - 1
            print(f"\r\x1b[K{latest[:width]}", end="", file=stream, flush=True)

    def log() -> None:
        while not ended.wait(every):
            seconds = time.monotonic() - start
            print(
                f"ranksweep: after {seconds:.0f} s, {latest or 'reading the code'}", file=stream, flush=True
            )

    if not stream.isatty():
        threading.Thread(target=log, daemon=True).start()
    try:
        yield show
    finally:
        ended.set()
        show("")
