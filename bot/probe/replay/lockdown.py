"""Cuts this process off from the outside, for good, so that a replayed function's effects stay inside it.

This guards against honest side effects. It is no sandbox.
"""

import builtins
import errno
import gc
import importlib.util
import io
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_EFFECTS = (
    *("os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.truncate", "os.utime"),
    *("os.chmod", "os.chown", "os.kill", "os.system", "os.fork", "os.exec", "os.posix_spawn"),
    *("subprocess.", "socket.", "shutil.", "sqlite3.connect"),
)
# Importing, and asking whether a package is there or which version it has, change nothing outside.
_READERS = (
    *((builtins, "__import__"), (importlib, "import_module"), (importlib.util, "find_spec")),
    *((os, "listdir"), (os, "scandir")),
)
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_is_locked_down = False


class Blocked(BaseException):
    """Stops a replay that has an effect. It is no `Exception`, which the function might swallow."""

    @staticmethod
    def raise_if_cause_of(error: BaseException) -> None:
        """Recognises a blocked effect in native code, which sees it as a lack of file descriptors."""
        if os.strerror(errno.EMFILE) in str(error):
            raise Blocked("opens a file") from error


def is_locked_down() -> bool:
    return _is_locked_down


def lock_down(keep: int) -> None:
    """`keep` is the one descriptor that stays connected."""
    global _is_locked_down
    _is_locked_down = True
    sys.dont_write_bytecode = True
    # The tests' garbage may hold a server, such as a TCPStore, whose end would wait for its lost sockets.
    gc.freeze()
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor not in (keep, null):
            os.dup2(null, descriptor)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    real_open = builtins.open

    @contextmanager
    def reading() -> Iterator[None]:
        before = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, before)

    def harmless_open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        with reading():
            return real_open(os.dup(null) if set(mode) & set("wax+") else file, mode, *args, **kwargs)

    builtins.open = io.open = harmless_open
    for module, name in _READERS:
        setattr(module, name, reading()(getattr(module, name)))
    sys.addaudithook(_refuse_effects)
    # Native code is not audited, but can open no file or socket past this limit.
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limit[1]))


def _refuse_effects(event: str, args: tuple[Any, ...]) -> None:
    if event.startswith(_EFFECTS):
        raise Blocked(f"calls {event}")
    if event == "open" and not isinstance(args[0], int) and args[2] & _WRITES:
        raise Blocked("writes a file")
