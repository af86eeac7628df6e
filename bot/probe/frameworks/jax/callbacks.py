"""Gets values out of a compiled program as it runs."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

MAX_ROWS = 64


def call_back(report: Callable[[Any], None], rows: Any) -> None:
    """Under `vmap`, reports the first entries' rows together.

    JAX would compile a callback for each entry, which for thousands takes many minutes.
    """
    jax = sys.modules["jax"]
    send = jax.custom_batching.custom_vmap(partial(jax.debug.callback, report))

    def send_batch(size: int, is_batched: object, batch: Any) -> tuple[None, None]:
        send(batch.reshape(-1, batch.shape[-1])[:MAX_ROWS])
        return None, None

    send.def_vmap(send_batch)
    send(rows)
