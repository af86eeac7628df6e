"""Fills the rules' cache on another core while the tests are selected and run. Nothing waits for it."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bot.policy import Policy
from bot.rules import changed_scope, suspect
from bot.selection.change import memo_for, read_sides


@contextmanager
def applying_rules_ahead(root: Path, base_ref: str | None, policy: Policy) -> Iterator[None]:
    child = None
    # A fork would copy another thread's locks, and not the thread.
    if memo_for(policy).is_on and threading.active_count() == 1:
        with suppress(OSError):
            child = os.fork()
    if child == 0:
        try:
            os.nice(10)
            # Whoever reads our output waits for all that hold it open.
            for stream in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            read_ahead(root, base_ref, policy)
        finally:
            # The review meets the same error, and reports it.
            os._exit(0)
    try:
        yield
    finally:
        if child:
            # It unwinds, and so removes its copy of git's index.
            with suppress(OSError):
                os.kill(child, signal.SIGTERM)
                os.waitpid(child, 0)


def read_ahead(root: Path, base_ref: str | None, policy: Policy) -> None:
    """Goes from the last file to the first, so that it meets the review halfway."""
    deadline = time.monotonic() + policy.budget
    head, base = read_sides(root, base_ref, policy)
    paths = sorted(filter(policy.covers, changed_scope(base.diff if base else ())), reverse=True)
    for side in (None, base):
        for path in paths:
            suspect(head, side, {path: ()}, policy.counts, deadline - time.monotonic())
    head.memo.prune()
