"""Notices the ways in which a test can meet a device count other than through JAX in this process."""

from __future__ import annotations

import functools
import multiprocessing.process
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from .imports import Imports
from .job import Project

_CHILD_EVENTS = frozenset({"subprocess.Popen", "os.system", "os.fork", "os.exec", "os.posix_spawn"})
_LAUNCHERS = re.compile(r"torchrun|torch\.distributed|deepspeed|accelerate|mpirun")
_XLA_USERS = ("jaxlib", "tensorflow", "torch_xla")


class Reach:
    def __init__(self, imports: Imports, project: Project) -> None:
        self._project = project
        self._testing = self._exposed = self._ranks = False
        sys.addaudithook(self._audit)
        _before(multiprocessing.process.BaseProcess, "start", self._starting)
        _before(type(os.environ), "__getitem__", self._reading)
        imports.after(
            "torch.distributed", lambda module: _before(module, "init_process_group", self._joining)
        )
        imports.after("torch.cuda", lambda module: _before(module, "device_count", self._counting))

    def start(self, test: str, item: object) -> None:
        self._testing, self._ranks = True, False

    def finish(self) -> dict[str, object]:
        self._testing = False
        distributed = sys.modules.get("torch.distributed")
        in_group = getattr(distributed, "is_initialized", bool)() is True
        return {
            "ranks": self._ranks or in_group,
            "blind": not self._exposed and not any(name in sys.modules for name in _XLA_USERS),
        }

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _CHILD_EVENTS and self._testing:
            self._exposed = True
            # Not the environment, which comes later and may name anything.
            self._ranks |= bool(_LAUNCHERS.search(str(args[:2])))

    def _starting(self, *args: object) -> None:
        self._exposed = True
        starter = sys._getframe(2).f_globals.get("__name__", "")
        self._ranks |= "torch" in sys.modules and not starter.startswith(
            ("torch.utils.data", "torch._inductor", "concurrent.", "multiprocessing.")
        )

    def _reading(self, *args: object) -> None:
        self._exposed |= self._testing and "XLA_FLAGS" in args[1:]

    def _counting(self, *args: object) -> None:
        self._ranks |= bool(self._project.path(sys._getframe(2).f_code.co_filename))

    def _joining(self, *args: object) -> None:
        self._ranks = True


def _before(owner: Any, name: str, notify: Callable[..., None]) -> None:
    if original := getattr(owner, name, None):

        @functools.wraps(original)
        def notifying(*args: Any, **kwargs: Any) -> Any:
            notify(*args)
            return original(*args, **kwargs)

        setattr(owner, name, notifying)
