"""Reads back the platform and the number of real GPUs that PyTorch has."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from functools import cache
from typing import Any

from ...audit import COMMANDS, on_audit
from ...protocol import Backend

ASK_SECONDS = 120
_LAUNCHERS = re.compile(r"torchrun|torch\.distributed|deepspeed|accelerate|mpirun")
_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_ASK = """
import torch
count = torch.cuda.device_count() if torch.cuda.is_available() else 0
print(f"\\n[{int(bool(torch.version.hip))}, {count}]")
"""


class RealGpus:
    def __init__(self) -> None:
        # Whether this test has started a launcher, and so may have used PyTorch in another process.
        self.launches = False
        on_audit(self._starting, *COMMANDS)

    def backend(self, beside_another: bool) -> Backend | None:
        torch: Any = sys.modules.get("torch")
        if hasattr(torch, "cuda") and torch.cuda.is_initialized():
            return Backend("torch", "rocm" if torch.version.hip else "cuda", torch.cuda.device_count())
        # Projects of another framework load their data with a CPU build of PyTorch.
        if not self.launches and (torch is None or beside_another):
            return None
        if torch is None and not importlib.util.find_spec("torch"):
            return None
        if hasattr(torch, "version") and not (torch.version.cuda or torch.version.hip):
            return Backend("torch", "cpu", 0)
        return _ask(tuple(map(os.environ.get, _VISIBILITY)))

    def _starting(self, args: tuple[Any, ...]) -> None:
        # Later arguments hold the environment, which may name anything.
        self.launches |= bool(_LAUNCHERS.search(str(args[:2])))


@cache
def _ask(visibility: tuple[str | None, ...]) -> Backend:
    """Asks in a new process, since starting CUDA in this one would break a later test that forks.

    `device_count()` alone would not do. It counts cards that a driver too old for this build cannot use.
    """
    try:
        done = subprocess.run([sys.executable, "-c", _ASK], capture_output=True, timeout=ASK_SECONDS)
        hip, count = json.loads(done.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        return Backend("torch", "unknown", 0)
    return Backend("torch", "cpu" if not count else "rocm" if hip else "cuda", count)
