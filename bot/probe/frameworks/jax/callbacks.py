"""Gets values out of a compiled program as it runs."""

import sys
from collections.abc import Callable
from typing import Any


def call_back(report: Callable[[Any], None], array: Any) -> None:
    """Under `vmap`, reports the first entry alone.

    JAX would compile a callback for each entry, which for thousands takes many minutes.
    """
    jax = sys.modules["jax"]
    # In older versions `shard_map` may refuse `custom_vmap`.
    if jax.__version_info__ >= (0, 10):
        first = jax.custom_batching.custom_vmap(lambda own: own)
        first.def_vmap(lambda size, is_batched, batch: (first(batch[0] if is_batched[0] else batch), False))
        array = first(array)
    jax.debug.callback(report, array)
