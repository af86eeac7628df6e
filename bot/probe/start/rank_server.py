"""Forks `multiprocessing` ranks from a copy of pytest's process, made when collection ends.

A spawned rank would import the test's module, and with it the whole project: seconds for each rank of each
test. The copy has done that, and no test has run in it.
"""

import atexit
import gc
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping

from ..frameworks import FRAMEWORKS
from ..project import Project
from ..ranks.launcher import VARIABLES, reader
from ..variables import on_reading
from .fork_server import ForkServer
from .handover import JOB_VARIABLE, SocketName
from .preload import AT_START, SCRATCH
from .seeds import Seeds


class RankForkServer:
    def __init__(self, project: Project, seeds: Seeds, test_files: Collection[str]) -> None:
        """Notes how warnings are shown before pytest takes them over, and which variables are read."""
        self._warnings = {name: getattr(warnings, name) for name in ("showwarning", "_showwarnmsg_impl")}
        self._read = set(AT_START)
        self._is_possible = True
        self._seeds = seeds

        @on_reading
        def reading(name: str, value: str | None) -> None:
            if self._is_possible and isinstance(name, str):
                self._read.add(name)
                # A rank may load that module only after it has set its variables.
                self._is_possible = name not in VARIABLES or reader(project) in ("", *test_files)

    def fork(self, become_child: Callable[[], None]) -> None:
        is_possible, self._is_possible = self._is_possible, False
        has_ranks = any(each.uses_ranks and each.module for each in FRAMEWORKS.values())
        # A fork has none of the other threads.
        if not is_possible or not has_ranks or threading.active_count() > 1:
            return
        # As bytes, so that our own reading is not taken for the project's.
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in os.environb.items()}
        renew_seeds = self._seeds.before_fork()

        def suits(wanted: Mapping[str, str]) -> bool:
            return all(wanted.get(name) == env.get(name) for name in self._read - SCRATCH)

        def prepare() -> None:
            renew_seeds()
            self._renew()
            become_child()

        server = ForkServer(SocketName.RANKS.path(env[JOB_VARIABLE]), private=[])
        # Forked twice, so that a test that waits for any child does not wait for this one.
        if (child := os.fork()) == 0:
            try:
                if os.fork() == 0:
                    gc.freeze()
                    server.serve(suits, prepare, until=[])
            finally:
                os._exit(0)
        # A socket that is left to the collector fails a test of a project that makes warnings errors.
        server.listener.close()
        os.waitpid(child, 0)

    def _renew(self) -> None:
        sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, sys.__stdout__, sys.__stderr__
        vars(warnings).update(self._warnings)
        warnings.resetwarnings()
        # What is to be removed at exit belongs to pytest's process.
        atexit._clear()
        vars(weakref.finalize)["_registry"].clear()
