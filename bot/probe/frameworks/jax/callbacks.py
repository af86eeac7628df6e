"""Gets values out of a compiled program as it runs."""

import sys
from collections.abc import Callable
from operator import itemgetter
from typing import Any

_FIRST = itemgetter(0)


def call_back(report: Callable[[Any], None], array: Any, of_batch: Callable[[Any], Any] = _FIRST) -> None:
    """Under `vmap`, reports the one entry that `of_batch` makes of all.

    JAX would compile a callback for each entry, which for thousands takes many minutes.
    """
    jax = sys.modules["jax"]
    # In older versions `shard_map` may refuse `custom_vmap`.
    if jax.__version_info__ >= (0, 10):
        one = jax.custom_batching.custom_vmap(lambda own: own)
        one.def_vmap(lambda _, is_batched, batch: (one(of_batch(batch) if is_batched[0] else batch), False))
        array = one(array)
    jax.debug.callback(report, array)
