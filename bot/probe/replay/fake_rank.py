"""Fakes the rank and the count for functions that ask the framework or the environment for them."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

from ..frameworks import FRAMEWORKS

_QUERIES = [
    (module, name, role)
    for each in FRAMEWORKS.values()
    for module, roles in each.rank_queries.items()
    for name, role in roles.items()
]
RANK_QUERIES = frozenset({"RANK", *(name for _, name, role in _QUERIES if role == "rank")})
COUNT_QUERIES = frozenset({"WORLD_SIZE", *(name for _, name, role in _QUERIES if role == "count")})


@contextmanager
def as_rank(rank: int, count: int) -> Iterator[None]:
    answers = {"rank": rank, "count": count, "joined": True}
    with ExitStack() as patches:
        patches.enter_context(mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(count)))
        for module, name, role in _QUERIES:
            if module in sys.modules:
                patches.enter_context(
                    mock.patch.object(sys.modules[module], name, lambda *_, r=role, **__: answers[r])
                )
        yield
