"""Works out values on each rank of a world of four, and so which ranks reach a line."""

from collections.abc import Iterator, Sequence

from bot.probe.names import words
from bot.rules.counts import is_count
from bot.rules.evaluation import Evaluator, Value
from bot.rules.flow import Op, Term
from bot.rules.ranks.identity import is_first_rank, is_opaque, is_own_rank, variable

WORLD = 4
_SET_UP = frozenset({"initialized", "distributed", "ddp"})
_BESIDE_SET_UP = _SET_UP | {"is", "use", "using", "dist", "avail", "available", "and", "torch"}


class RankEvaluator(Evaluator):
    max_depth = 23

    def __init__(self, rank: int, guess: int | None = None, holding: Sequence[Term] = ()) -> None:
        super().__init__(WORLD)
        self.rank, self.guess, self._truths = rank, guess, dict(_truths(holding, True))

    def given(self, term: Term) -> int | None:
        if term.key in self._truths:
            return self._truths[term.key]
        if is_own_rank(term):
            return self.rank
        if is_first_rank(term):
            return self.rank == 0
        if is_opaque(term) and (is_count(term) or variable(term) == "WORLD_SIZE"):
            return self.count
        return True if _says_set_up(term) else None

    def differs_from_none(self, term: Term) -> bool:
        return is_own_rank(term)

    def undecided(self, choice: Term, depth: int) -> Value:
        # In `get_rank() if distributed else 0`, the literal is for a process that runs alone.
        options = choice.alternatives
        real = [option for option in options if option.op is not Op.CONSTANT]
        alone = choice.op is Op.ANY or all(option in real or option.integer in (0, -1) for option in options)
        values = {self.value(option, depth) for option in (real if real and alone else options)}
        return values.pop() if len(values) == 1 else None if any(values) or None in values else False

    def equal(self, left: Term, right: Term, depth: int) -> bool | None:
        for one, other in ((left, right), (right, left)):
            if is_own_rank(one) and not other.is_none and self.number(other, depth) is None:
                # In `rank == src`, exactly one rank matches, whichever `src` is.
                return str(self.rank) == (other.text or "0")
        return super().equal(left, right, depth)


class World:
    """Tells which ranks get past some conditions, if those `given` hold."""

    def __init__(self, given: Sequence[Term] = ()) -> None:
        self._ranks = [RankEvaluator(rank, holding=given) for rank in range(WORLD)]

    def reaching(self, term: Term) -> set[int]:
        return self.singled_out(term.site.conditions)

    def singled_out(self, conditions: Sequence[Term]) -> set[int]:
        """The ranks for which the conditions may hold. Empty if that is all ranks."""
        return ranks if len(ranks := self.possibly(conditions)) < WORLD else set()

    def possibly(self, conditions: Sequence[Term]) -> set[int]:
        return {each.rank for each in self._ranks if each.all_hold(conditions) is not False}

    def surely(self, conditions: Sequence[Term]) -> set[int]:
        return {each.rank for each in self._ranks if each.all_hold(conditions)}


def _truths(conditions: Sequence[Term], truth: bool) -> Iterator[tuple[int, bool]]:
    for each in conditions:
        if each.is_operator("not", "and" if truth else "or"):
            yield from _truths(each.args, truth != (each.name == "not"))
        else:
            yield each.key, truth


def _says_set_up(term: Term) -> bool:
    """Whether it is like `dist.is_initialized()` or `args.distributed`, which are true on every rank."""
    said = set(words(term.name)) if is_opaque(term) else set()
    return term.dotted == "torch.distributed.is_available" or bool(said & _SET_UP and said <= _BESIDE_SET_UP)
