"""Does in a fork what `python ARGV` would have done."""

import atexit
import builtins
import fcntl
import gc
import io
import os
import runpy
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn


def run_as_python(argv: Sequence[str], files: Mapping[int, int], prepare: Callable[[], None]) -> NoReturn:
    """`files` gives, for each descriptor that the command was to have, ours of the same file."""
    # Out of the way first, as one of ours may have the number that another is to get.
    moved = {
        wanted: fcntl.fcntl(fd, fcntl.F_DUPFD, max(*files, *files.values()) + 1)
        for wanted, fd in files.items()
    }
    for fd in files.values():
        os.close(fd)
    for wanted, fd in moved.items():
        os.dup2(fd, wanted)
        os.close(fd)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    prepare()
    status = 0
    try:
        _run(argv)
    except SystemExit as ending:
        if isinstance(ending.code, int) or ending.code is None:
            status = ending.code or 0
        else:
            print(ending.code, file=sys.stderr)
            status = 1
    except BaseException:
        sys.audit("sys.excepthook", sys.excepthook, *sys.exc_info())
        sys.excepthook(*sys.exc_info())
        status = 1
    _shut_down()
    os._exit(status)


def _run(argv: Sequence[str]) -> None:
    sys.orig_argv = [sys.executable, *argv]
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    if argv[0] == "-c":
        sys.argv, folder = ["-c", *argv[2:]], ""
    elif argv[0] == "-m":
        sys.argv, folder = ["-m", *argv[2:]], os.getcwd()
    else:
        sys.argv, folder = list(argv), os.path.dirname(os.path.realpath(argv[0]))
    sys.path.insert(0, folder)
    if argv[0] == "-c":
        exec(compile(argv[1], "<string>", "exec", dont_inherit=True), vars(module))
    elif argv[0] == "-m":
        # What the interpreter itself calls for `-m`.
        vars(runpy)["_run_module_as_main"](argv[1])
    else:
        module.__file__ = os.path.abspath(argv[0])
        with io.open_code(module.__file__) as script:
            code = compile(script.read(), module.__file__, "exec", dont_inherit=True)
        exec(code, vars(module))


def _shut_down() -> None:
    """Does the part of the interpreter's exit that a program can notice. The rest takes half a second."""
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    writers: list[Any] = [each for each in gc.get_objects() if type(each) in kinds]
    for file in (*writers, sys.stdout, sys.stderr):
        with suppress(Exception):
            file.flush()
