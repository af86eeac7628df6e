"""Finds what each of many starting points reaches in one graph."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)
# An edge is its target, and perhaps a second node which the same starting point must reach too.
Edges = Callable[[_Node], Iterable[tuple[_Node, _Node | None]]]
# The pairs that lead to each node. That of a plain edge has one node twice.
Sources = dict[_Node, list[tuple[_Node, _Node]]]


def reaching(
    starts: Mapping[_Node, int], sources: Sources[_Node], wanted: Collection[_Node]
) -> dict[_Node, int]:
    """Gives the starting points that reach each wanted node. A set of those is the bits of an integer."""
    # Each node comes after most of those that lead to it, so a few passes suffice.
    order, seen = [], set(wanted)
    stack = [(node, iter([each for pair in sources[node] for each in pair])) for node in wanted]
    while stack:
        before = stack[-1][1]
        if (new := next((each for each in before if each not in seen), None)) is None:
            order.append(stack.pop()[0])
        else:
            seen.add(new)
            stack.append((new, iter([each for pair in sources[new] for each in pair])))
    index = {node: at for at, node in enumerate(order)}
    inputs = [[(index[one], index[other]) for one, other in sources[node]] for node in order]
    found, has_grown = [starts.get(node, 0) for node in order], True
    while has_grown:
        before_pass = found.copy()
        for at, pairs in enumerate(inputs):
            for one, other in pairs:
                found[at] |= found[one] & found[other]
        has_grown = found != before_pass
    return {node: found[index[node]] for node in wanted}


def explored(starts: Iterable[_Node], edges: Edges[_Node]) -> Sources[_Node]:
    """Only the nodes that something reaches are asked for edges."""
    sources: dict[_Node, list[tuple[_Node, _Node]]] = defaultdict(list)
    waiting: dict[_Node, list[tuple[_Node, _Node]]] = defaultdict(list)
    reached = set(pending := list(starts))
    for node in pending:
        opened = [(target, (source, node)) for target, source in waiting.pop(node, ())]
        for target, other in dict.fromkeys(edges(node)):
            if other is None or other in reached:
                opened.append((target, (node, node if other is None else other)))
            else:
                waiting[other].append((target, node))
        for target, pair in opened:
            sources[target].append(pair)
            if target not in reached:
                reached.add(target)
                pending.append(target)
    return sources


def steps_to(targets: Iterable[_Node], sources: Sources[_Node]) -> dict[_Node, int]:
    """Gives the fewest edges from each node to a target, following an edge's second node if it has one."""
    steps = dict.fromkeys(pending := list(targets), 0)
    for node in pending:
        for before in (other for _, other in sources[node] if other not in steps):
            steps[before] = steps[node] + 1
            pending.append(before)
    return steps
