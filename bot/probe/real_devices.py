"""On real GPUs: sets nothing, and reads back the platform and the count that each framework has."""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
from functools import cache
from typing import Any

from .reach import Reach

ASK_SECONDS = 120
_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_FRAMEWORKS = {"jaxlib", "torch", "tensorflow"}
_ASK_TORCH = """
import torch
count = torch.cuda.device_count() if torch.cuda.is_available() else 0
print(f"\\n[{int(bool(torch.version.hip))}, {count}]")
"""


class RealDevices:
    """Stands where the simulated devices do, and observes each test in the place of `Reach`."""

    pinned = False

    def __init__(self, reach: Reach) -> None:
        self._reach = reach

    def export(self) -> None:
        """The project's own settings stand. Nothing watches what is asked of a real framework."""
        if sys.modules.keys() & _FRAMEWORKS:
            self._reach.give_up()

    def actual(self) -> int | None:
        jax = _jax()
        return jax[1] if jax else None

    def start(self, test: str, item: object) -> None:
        self._reach.start(test, item)

    def finish(self) -> dict[str, object]:
        self._reach.finish()
        self.export()
        jax = _jax()
        found = {"JAX": jax, "PyTorch": _torch(beside_jax=bool(jax), ranks=self._reach.launches)}
        return {
            "backends": [
                {"framework": name, "platform": seen[0], "count": seen[1]}
                for name, seen in found.items()
                if seen
            ],
        }


def _jax() -> tuple[str, int] | None:
    """None until something has started the backend."""
    bridge: Any = sys.modules.get("jax._src.xla_bridge")
    backend = getattr(bridge, "_default_backend", None)
    if backend is None:
        return None
    # The backend's own `platform` is "gpu" for both vendors.
    name = next((name for name, each in bridge._backends.items() if each is backend), backend.platform)
    return name, backend.device_count()


def _torch(beside_jax: bool, ranks: bool) -> tuple[str, int] | None:
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "cuda") and torch.cuda.is_initialized():
        return "rocm" if torch.version.hip else "cuda", torch.cuda.device_count()
    # JAX projects load their data with a CPU build of PyTorch.
    if not ranks and (torch is None or beside_jax):
        return None
    if torch is None and not importlib.util.find_spec("torch"):
        return None
    if hasattr(torch, "version") and not (torch.version.cuda or torch.version.hip):
        return "cpu", 0
    return _ask_torch(tuple(map(os.environ.get, _VISIBILITY)))


@cache
def _ask_torch(visibility: tuple[str | None, ...]) -> tuple[str, int]:
    """In a new process: starting CUDA in this one would break a later test that forks.

    `device_count()` alone would not do. It counts cards that a driver too old for this build cannot use.
    """
    try:
        done = subprocess.run([sys.executable, "-c", _ASK_TORCH], capture_output=True, timeout=ASK_SECONDS)
        hip, count = json.loads(done.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        return "unknown", 0
    return ("cpu" if not count else "rocm" if hip else "cuda"), count
