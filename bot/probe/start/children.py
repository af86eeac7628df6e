"""Puts the probe into the Python processes that a test starts, whatever environment it gives them."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from ..patching import around
from .handover import JOB_VARIABLE

_SITE = os.path.join(os.path.dirname(__file__), "site")
_KEPT = ("PYTHONHASHSEED", "OMP_NUM_THREADS", "TMPDIR")


class Children:
    def __init__(self, job_file: str) -> None:
        self._ours = {"RANKSWEEP_PREFIX": os.environ.get("RANKSWEEP_PREFIX", sys.prefix)}

        @around(subprocess.Popen, "__init__")
        def starting(start: Any, *args: Any, **kwargs: Any) -> None:
            if (env := kwargs.get("env")) is not None:
                kwargs["env"] = {**env, **self._additions(env)}
            start(*args, **kwargs)

        self.belong_to(job_file)

    def belong_to(self, job_file: str) -> None:
        self._ours[JOB_VARIABLE] = job_file
        os.environ.update(self._additions(os.environ))

    def _additions(self, env: Mapping[str, str]) -> dict[str, str]:
        path = [entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry and entry != _SITE]
        kept = {name: os.environ[name] for name in _KEPT if name in os.environ and name not in env}
        return {**self._ours, **kept, "PYTHONPATH": os.pathsep.join([_SITE, *path])}


class StartsPytestAgain(BaseException):
    """Lightning starts its other ranks by repeating the running command, which here is the whole session.

    It is no `Exception`, which the project might handle and `pytest.warns` would replace with its own.
    Its message is the number of ranks, if that is known.
    """


def refuse_relaunch(args: tuple[Any, ...]) -> None:
    program = os.path.abspath(sys.argv[0]) if sys.argv == ["pytest"] else None
    if program and isinstance(args[1], list) and args[1][1:] == [program] and not os.path.exists(program):
        # A later test would take these for a sign that the other ranks are running, and wait for them.
        os.environ.pop("LOCAL_RANK", None)
        raise StartsPytestAgain(os.environ.pop("WORLD_SIZE", ""))
