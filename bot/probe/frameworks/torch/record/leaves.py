"""Records the gradients that a lifted test's own `backward()` gives, through a gathering, to its tensors.

They rightly change with the count, so only the base commit's are compared with them.
"""

from collections.abc import Iterator
from typing import Any

from ....names import is_test_code
from .. import private
from .log import RankLog

NAME = "the test's backward"
MAX_PASSES = 4


def send(log: RankLog, outputs: object) -> None:
    places = log.project.stack()[-1:] if log.is_lifted and log.ran else ()
    if not places or not is_test_code(places[0].path):
        return
    span = log.begin(NAME, places[0])
    # One rank has no need to gather.
    if span.number <= MAX_PASSES and (log.has_gathered or log.size == 1):
        span.ran, span.is_of_first_rank = log.ran, True
        with log.unobserved(NAME):
            leaves = [each for each in _leaves(outputs) if each.grad is not None]
            # Their order in the graph may change with the code.
            leaves.sort(key=lambda each: [own.placed for own in log.read(("", each)).inputs()])
            span.take(log.read(("", leaves)))
            log.send(span, log.read(*(("", each.grad) for each in leaves)), is_gradient=True)


def _leaves(outputs: object) -> Iterator[Any]:
    due: list[Any] = [getattr(each, "grad_fn", None) for each in private.TREE_LEAVES(outputs)]
    seen = {None}
    for node in due:
        if node not in seen:
            seen.add(node)
            due += [each for each, _ in node.next_functions]
            yield from [node.variable] if hasattr(node, "variable") else ()
