"""Rule: the global rank is used as a device index, which fails on every node but the first."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from bot.analysis.codebase import Codebase
from bot.analysis.hosts import LAUNCH_SCRIPTS, NODES, ONE_NODE
from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace
from bot.rules.ranks.devices import device_index, indexing, options
from bot.rules.ranks.evaluation import RankEvaluator
from bot.rules.ranks.identity import GLOBAL_VARIABLES, variable
from bot.rules.vocabulary import has_word, is_count_name


def global_rank_device(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for term in indexing(trace):
        number = device_index(term)
        if number is None or not (ranks := [each for each in options(number) if each.op is not Op.CONSTANT]):
            continue
        if not all(map(_is_global, ranks)) or RankEvaluator(1).all_hold(term.site.conditions) is False:
            continue
        if any(map(_counts_nodes, ranks)) or _is_for_several_nodes(program.codebase, trace.path):
            # Report it in the function that has the global rank and passes it on as an index.
            chain = [*term.site.calls, term]
            place = next((t for t in chain[::-1] if t.site.stack == ranks[0].site.stack), chain[0]).location
            message = (
                "The global rank is used as a device index. On every node but the first it is higher than "
                "any device there, so it is refused. Use the local rank (`LOCAL_RANK` under torchrun)."
            )
            trail = (term.location,)
            yield StaticEvidence(Kind.DEVICE_BINDING, place, message, trail=trail, by_global_rank=True)
        return


def _is_global(term: Term) -> bool:
    asks = term.dotted == "torch.distributed.get_rank" and all(part.is_none for part in term.parts)
    return asks or variable(term) in GLOBAL_VARIABLES or _counts_nodes(term)


def _counts_nodes(term: Term) -> bool:
    """Whether it is `node_rank * gpus_per_node + local_rank`."""
    products = (part for part in term.args if part.is_operator("*")) if term.is_operator("+") else ()
    nodes = (factor for each in products for factor in each.args if has_word(factor, "node", "machine", "nr"))
    return any(not any("per" in name or is_count_name(name) for name in node.names) for node in nodes)


def _is_for_several_nodes(codebase: Codebase, path: str) -> bool:
    source = codebase.read(path)
    if NODES.search(source):
        return True
    # Code that tells the local rank from the global one expects them to differ.
    if b"LOCAL_RANK" in source and not ONE_NODE.search(source):
        return True
    named = re.compile(rb"\b%s\b" % re.escape(PurePosixPath(path).name.encode(errors="replace")))
    launchers = (codebase.read_or_empty(file) for file in codebase.paths if file.endswith(LAUNCH_SCRIPTS))
    return any(named.search(text) and NODES.search(text) for text in launchers)
