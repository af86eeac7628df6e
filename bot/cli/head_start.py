"""Starts the project's interpreter on another core while ranksweep's own modules load."""

import argparse
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bot.run.interpreter import Interpreter


@contextmanager
def head_start(arguments: Sequence[str]) -> Iterator[Interpreter | None]:
    """Starts the interpreter that the arguments of `check` seem to name. A wrong guess is left unused."""
    if not (python := likely_python(arguments, os.environ)):
        yield None
        return
    with Interpreter(python) as interpreter:
        with suppress(OSError):
            interpreter.start_early()
        yield interpreter


def likely_python(arguments: Sequence[str], env: Mapping[str, str]) -> Path | None:
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--python", default=env.get("VIRTUAL_ENV") or env.get("CONDA_PREFIX"))
    parser.add_argument("--static-only", "--gpu", "-h", "--help", dest="needless", action="store_true")
    try:
        options = parser.parse_known_args(arguments)[0]
    except argparse.ArgumentError:
        return None
    found = options.python and not options.needless and named_python(options.python)
    # Nothing has yet made sure that it is an interpreter.
    return found if found and found.name.startswith("python") else None


def named_python(given: str) -> Path | None:
    """Finds a program, or the one in an environment's folder. Links are kept, to stay in the environment."""
    found = shutil.which(given) or shutil.which(os.path.join(given, "bin/python"))
    return Path(found).absolute() if found else None
