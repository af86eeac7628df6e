"""The terms of one reading, and quick ways to find some of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from bot.rules.flow.symbols import Question
from bot.rules.flow.terms import Function, Op, Term

Test = Callable[[Term], object]


class Stretch:
    """Consecutive terms. All methods of a class begin with the same stretch, which is searched only once."""

    def __init__(self, terms: Sequence[Term], asked: Set[Question], start: int = 0) -> None:
        self.terms, self.asked, self._start = terms, asked, start
        self._found: dict[tuple[Test, tuple[Op, ...]], list[Term]] = {}

    def having(self, test: Test, ops: tuple[Op, ...]) -> list[Term]:
        if (test, ops) not in self._found:
            self._found[test, ops] = [term for term in self.terms if term.op in ops and test(term)]
        return self._found[test, ops]

    @cached_property
    def users(self) -> dict[int, list[int]]:
        """By the id of a site, the positions of the terms that take what was computed there."""
        users = defaultdict(list)
        for position, term in enumerate(self.terms, self._start):
            for part in (*term.args, *term.keywords.values()) if term.keywords else term.args:
                users[id(part.site)].append(position)
        return users


@dataclass(frozen=True)
class Trace:
    """Every term of one function in the order of evaluation. With no function, of the module's own code."""

    path: str
    function: Function | None
    stretches: tuple[Stretch, ...]
    # False if it grew so long that later calls were not followed.
    is_whole: bool

    @cached_property
    def terms(self) -> list[Term]:
        terms: list[Term] = []
        for stretch in self.stretches:
            terms += stretch.terms
        return terms

    @cached_property
    def unread(self) -> frozenset[Term]:
        """The calls to the project that were not followed."""
        entered = {term.site.within[-1] for term in self.terms if term.site.within}
        return frozenset(term for term in self.terms if isinstance(term.value, Function)) - entered

    def having(self, test: Test, *ops: Op) -> list[Term]:
        """The terms of these sorts that pass. Answers are kept, so the test may look at the term alone."""
        return [term for stretch in self.stretches for term in stretch.having(test, ops)]

    def made_from(self, term: Term) -> list[Term]:
        """The terms that it goes into, directly or through others, in the order of evaluation."""
        terms, queue, found = self.terms, [term], set()
        for source in queue:
            for stretch in self.stretches:
                for position in stretch.users.get(id(source.site), ()):
                    if position not in found:
                        found.add(position)
                        queue.append(terms[position])
        return [terms[position] for position in sorted(found)]
