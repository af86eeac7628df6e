"""Reports the exception that ends a child process. Launchers catch it, and pass on only text."""

import atexit
import multiprocessing.process
import traceback
from collections.abc import Callable
from typing import Any

from ..audit import on_audit
from ..frameworks import FRAMEWORKS
from ..names import is_test_code
from ..patching import around
from ..project import Project, module_of
from .monitor import RankMonitor

_LAUNCHERS = (
    "multiprocessing.",
    "concurrent.",
    *(name for each in FRAMEWORKS.values() for name in each.launchers),
)


def watch_exits(
    project: Project, monitor: RankMonitor, is_child: Callable[[], bool], at_end: Callable[[], None]
) -> None:
    seen: list[BaseException] = []

    def note(error: BaseException | None, uncaught: bool) -> None:
        if not is_child() or not isinstance(error, Exception) or error in seen or not error.__traceback__:
            return
        catcher = error.__traceback__.tb_frame
        is_fatal = uncaught or module_of(catcher).startswith(_LAUNCHERS)
        if is_fatal or is_test_code(project.path(catcher.f_code.co_filename) or ""):
            seen[:] = [error]
            monitor.raised(error, linger=is_fatal)

    @around(traceback.TracebackException, "__init__")
    def formatting(make: Any, made: Any, kind: Any, error: Any, *args: Any, **kwargs: Any) -> None:
        # The causes of an exception are formatted with `_seen`.
        if kwargs.get("_seen") is None:
            note(error, uncaught=False)
        make(made, kind, error, *args, **kwargs)

    @around(multiprocessing.process.BaseProcess, "_bootstrap")
    def running(run: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return run(*args, **kwargs)
        finally:
            at_end()

    on_audit(lambda args: note(args[2], uncaught=True), "sys.excepthook")
    atexit.register(at_end)
