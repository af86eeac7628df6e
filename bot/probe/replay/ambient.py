"""The rank and the count for functions that ask the framework or the environment, not their caller."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

AMBIENT_RANKS = frozenset({"get_rank", "process_index", "RANK"})
AMBIENT_COUNTS = frozenset(
    {"get_world_size", "process_count", "device_count", "local_device_count", "WORLD_SIZE"}
)


@contextmanager
def ambient(rank: int, count: int) -> Iterator[None]:
    answers: dict[str, dict[str, int]] = {
        "jax": {
            "process_index": rank,
            "process_count": count,
            "device_count": count,
            "local_device_count": count,
        },
        "torch.distributed": {"get_rank": rank, "get_world_size": count, "is_initialized": True},
        "torch.cuda": {"device_count": count},
    }
    with ExitStack() as patches:
        patches.enter_context(mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(count)))
        for module in answers.keys() & sys.modules.keys():
            for name, answer in answers[module].items():
                patches.enter_context(
                    mock.patch.object(sys.modules[module], name, lambda *_, answer=answer, **__: answer)
                )
        yield
