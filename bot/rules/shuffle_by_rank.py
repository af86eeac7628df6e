"""Rule: each rank shuffles with a seed of its own, and then takes its share of that order."""

from collections.abc import Iterable, Iterator, Sequence

from bot.model import Kind
from bot.rules.counts import measured
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.flow.terms import CHOICES, on_same_path
from bot.rules.ranks.identity import is_own_rank

_MAKE_A_GENERATOR = ("default_rng", "RandomState", "Random", "manual_seed", "PRNGKey", "key", "fold_in")
# By a shuffle's full name, the call that seeds its library's global generator.
_GLOBAL_SEEDS = {
    "torch.randperm": "torch.manual_seed",
    **dict.fromkeys(("random.shuffle", "random.sample"), "random.seed"),
    **dict.fromkeys(("numpy.random.shuffle", "numpy.random.permutation"), "numpy.random.seed"),
}
_OF_NUMBERS = (Op.OPERATOR, Op.SLICE, Op.TUPLE, Op.EACH, *CHOICES)
_MESSAGE = (
    "This seed depends on the rank, and at {} each rank takes its share of the shuffle. The shares are of "
    "different orders, so some items go to several ranks and some to none. Shuffle with the same seed on all."
)


def shuffle_by_rank(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for shuffle in trace.find(_shuffles, Op.CALL):
        seed = _own_seed(shuffle)
        for seeding in [shuffle] if seed else _seedings(trace, shuffle):
            parts = [seed] if seed else seeding.parts
            ranks = {each.key for part in parts for each in walk(part, _past_epochs) if is_own_rank(each)}
            if ranks and (share := _share(trace, shuffle, ranks)):
                message, title = _MESSAGE.format(share.location), "ranks may share out different shuffles"
                yield StaticEvidence(Kind.MISMATCH, seeding.location, message, title=title, way="samples")
                break


def _past_epochs(term: Term) -> Iterable[Term]:
    """A position in an endless stream holds the rank, but divided by the data's length it is the epoch."""
    return () if term.is_operator("//") and measured(term.args[1]) else term.parts


def _shuffles(call: Term) -> bool:
    return call.name in ("permutation", "randperm", "shuffle", "sample")


def _own_seed(shuffle: Term) -> Term | None:
    """A dataset of Grain or Hugging Face is given its seed, and returns a shuffled one."""
    return shuffle.argument(len(shuffle.args), "seed")


def _seeds(call: Term) -> bool:
    return call.name in ("seed", "manual_seed")


def _seedings(trace: Trace, shuffle: Term) -> list[Term]:
    """Gives the calls that may have seeded the shuffle's generator."""
    is_given_first = not shuffle.dotted or shuffle.dotted.startswith("jax.")
    given = shuffle.argument(0 if is_given_first else len(shuffle.args), "generator", "key")
    earlier = [each for each in trace.find(_seeds, Op.CALL) if trace.is_before(each, shuffle)]
    if not given:
        own = [each for each in earlier if each.dotted == _GLOBAL_SEEDS.get(shuffle.dotted)]
    else:
        own = [each for each in earlier if not each.dotted and each.args and each.args[0].site is given.site]
    made = [each for each in walk(given) if each.is_call(*_MAKE_A_GENERATOR)] if given else []
    return on_same_path(own, shuffle.site)[-1:] or made


def _share(trace: Trace, shuffle: Term, ranks: set[int]) -> Term | None:
    """Finds where the same rank picks a part of the order, unless the ranks have first agreed on one."""
    is_in_place = shuffle.name == "shuffle" and shuffle.args and not _own_seed(shuffle)
    order = shuffle.args[-1] if is_in_place else shuffle
    users = [each for each in on_same_path(trace.dependents(order), shuffle.site) if each is not shuffle]
    if any(each.op is Op.CALL and "broadcast" in each.name for each in users):
        return None
    holders = {id(each.site) for each in (order, *users)}
    for user in (each for each in users if each.args and trace.is_before(shuffle, each)):
        picks = user.op is Op.INDEX or user.is_call("islice", "shard", "split_dataset_by_node")
        positions = (each for part in user.parts[1:] for each in walk(part, _of_a_position))
        if picks and id(user.args[0].site) in holders and any(each.key in ranks for each in positions):
            return user
    return None


def _of_a_position(term: Term) -> Iterable[Term]:
    """An index that is drawn, or read from the order, follows the rank only through the seed."""
    is_plain = term.op in _OF_NUMBERS or term.is_call("int", "range", "min", "max")
    return term.parts if is_plain else ()
