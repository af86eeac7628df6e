"""PyTorch from before its dispatcher let collectives be watched. It runs as it is, on the CPU."""

from __future__ import annotations

import re
from typing import Any

from .patching import around
from .witness import Witness

OLDEST_SIMULATED = (2, 4)


def is_old(torch: Any) -> bool:
    numbers = re.findall(r"\d+", getattr(torch, "__version__", ""))
    return tuple(map(int, numbers[:2])) < OLDEST_SIMULATED


def refuse_ranks(torch: Any, witness: Witness) -> None:
    """Ranks that nobody watches would pass for checked at every count."""
    why = "ranks are simulated from PyTorch {}.{} on, and this is {}".format(
        *OLDEST_SIMULATED, torch.__version__
    )
    for module in (torch.distributed, torch.distributed.distributed_c10d):
        around(module, "init_process_group")(lambda *args, **kwargs: witness.needs_gpu(why))
