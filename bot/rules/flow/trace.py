"""A trace: the terms of one function, with quick ways to search them."""

from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from bot.analysis.resolver import Lookup
from bot.rules.flow.terms import FunctionRef, Op, Term

Test = Callable[[Term], object]


class Segment:
    """Consecutive terms. All methods of a class share their first segment, which is searched only once."""

    def __init__(self, terms: Sequence[Term], lookups: Set[Lookup], start: int = 0) -> None:
        self.terms, self.lookups, self._start = terms, lookups, start
        self._found: dict[tuple[Test, tuple[Op, ...]], list[Term]] = {}

    def find(self, test: Test, ops: tuple[Op, ...]) -> list[Term]:
        if (test, ops) not in self._found:
            self._found[test, ops] = [term for term in self.terms if term.op in ops and test(term)]
        return self._found[test, ops]

    @cached_property
    def users(self) -> dict[int, list[int]]:
        """Maps the id of a site to the positions of the terms that use its value."""
        users = defaultdict(list)
        for position, term in enumerate(self.terms, self._start):
            for part in (*term.args, *term.keywords.values()) if term.keywords else term.args:
                users[id(part.site)].append(position)
        return users


@dataclass(frozen=True)
class Trace:
    """Every term of one function in the order of evaluation. With no function, of the top-level code."""

    path: str
    function: FunctionRef | None
    segments: tuple[Segment, ...]
    # False if it grew so long that later calls were not followed.
    is_complete: bool

    @cached_property
    def terms(self) -> list[Term]:
        terms: list[Term] = []
        for segment in self.segments:
            terms += segment.terms
        return terms

    @cached_property
    def unfollowed(self) -> frozenset[Term]:
        """The calls to the project that were not followed."""
        entered = {term.site.within[-1] for term in self.terms if term.site.within}
        return frozenset(term for term in self.terms if isinstance(term.value, FunctionRef)) - entered

    def find(self, test: Test, *ops: Op) -> list[Term]:
        """Finds the terms of these ops that pass the test. As results are cached, the test must be pure."""
        return [term for segment in self.segments for term in segment.find(test, ops)]

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {id(term.site): position for position, term in enumerate(self.terms)}

    def is_before(self, one: Term, other: Term) -> bool:
        return self._positions[id(one.site)] < self._positions[id(other.site)]

    def asserted_before(self, term: Term) -> list[Term]:
        """Finds what assertions have required on every way to the term."""
        earlier = (each for each in self.find(bool, Op.ASSERT) if self.is_before(each, term))
        return [each.args[0] for each in earlier if {*each.site.conditions} <= {*term.site.conditions}]

    def dependents(self, term: Term) -> list[Term]:
        """Finds the terms that use this one, directly or indirectly, in the order of evaluation."""
        terms, queue, found = self.terms, [term], set()
        for source in queue:
            for segment in self.segments:
                for position in segment.users.get(id(source.site), ()):
                    if position not in found:
                        found.add(position)
                        queue.append(terms[position])
        return [terms[position] for position in sorted(found)]
