"""Works out the value of a term, for a given device count or on a given rank."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from bot.rules.counts import follows_count, is_device_count
from bot.rules.flow import Trace
from bot.rules.flow.terms import CHOICES, Op, Term, TermSite

# A number or a bool; a string for a value of which only the truth is known; None if nothing is known.
Value = int | str | None
_TRUTHY, _FALSY = "truthy", ""
_MAX_NUMBER = 2**64
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod,
    "neg": operator.neg, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "min": min, "max": max, "gcd": math.gcd, "int": int, "bool": bool,
}  # fmt: skip


class Evaluator:
    """Folds constants and operators, on a machine with `count` devices."""

    max_depth = 10
    # Stands for every number that is not known.
    guess: int | None = None

    def __init__(self, count: int) -> None:
        self.count = count
        self._values: dict[int, Value] = {}

    def given(self, term: Term) -> int | None:
        return self.count if is_device_count(term) else None

    def differs_from_none(self, term: Term) -> bool:
        return term.op in (Op.OPERATOR, Op.TUPLE, Op.OBJECT, Op.CALL, Op.DICT)

    def undecided(self, choice: Term, depth: int) -> Value:
        """The value of a choice between terms when it is not known which is taken."""
        return None

    def equal(self, left: Term, right: Term, depth: int) -> bool | None:
        if left.op is right.op is Op.CONSTANT:
            return left.value == right.value
        if left.is_none or right.is_none:
            return False if self.differs_from_none(right if left.is_none else left) else None
        numbers = self.number(left, depth), self.number(right, depth)
        return None if None in numbers else numbers[0] == numbers[1]

    def all_hold(self, conditions: Iterable[Term], depth: int = 0) -> bool | None:
        truths = [self.truth(condition, depth) for condition in conditions]
        return False if False in truths else None if None in truths else True

    def truth(self, term: Term, depth: int = 0) -> bool | None:
        return None if (value := self.value(term, depth)) is None else bool(value)

    def number(self, term: Term, depth: int = 0) -> int | None:
        return value if isinstance(value := self.value(term, depth), int) else None

    def value(self, term: Term, depth: int = 0) -> Value:
        if id(term) not in self._values:
            value = self._compute(term, depth + 1) if depth <= self.max_depth else None
            is_huge = isinstance(value, int) and abs(value) >= _MAX_NUMBER
            self._values[id(term)] = _TRUTHY if is_huge else value
        return self._values[id(term)]

    def _compute(self, term: Term, depth: int) -> Value:
        if term.op is Op.CONSTANT:
            return term.value if isinstance(term.value, int) else _TRUTHY if term.value else _FALSY
        if (given := self.given(term)) is not None:
            return given
        if term.op is Op.EITHER and (truth := self.truth(term.args[0], depth)) is not None:
            return self.value(term.args[1 if truth else 2], depth)
        if term.op in CHOICES:
            return self.undecided(term, depth)
        if term.op in (Op.OPERATOR, Op.CALL) and term.name in _ARITHMETIC:
            numbers = [self.number(arg, depth) for arg in term.args]
            with suppress(ZeroDivisionError, TypeError):
                return _ARITHMETIC[term.name](*numbers) if numbers and None not in numbers else None
            return None
        return self._logic(term, depth) if term.op is Op.OPERATOR else self.guess

    def _logic(self, term: Term, depth: int) -> Value:
        if term.name in ("and", "not"):
            truth = self.all_hold(term.args, depth)
            return None if truth is None else truth == (term.name == "and")
        if term.name == "or":
            left = [value for arg in term.args if (value := self.value(arg, depth)) is None or value]
            return (left[0] or (_TRUTHY if any(left) else None)) if left else False
        if term.name in ("==", "!=") or (term.name in ("in", "not in") and term.args[1].op is Op.TUPLE):
            options = term.args[1].args if term.name.endswith("in") else term.args[1:]
            equal = [self.equal(term.args[0], option, depth) for option in options]
            return None if None in equal and not any(equal) else any(equal) == (term.name in ("==", "in"))
        return None


def number_at(term: Term, count: int) -> int | None:
    return number if type(number := Evaluator(count).value(term)) is int else None


def chosen(term: Term, count: int) -> Term:
    """Replaces a conditional or an `or` by the operand that it gives at this count, where that is known."""
    while term.op is Op.EITHER or (term.is_operator("or") and len(term.args) == 2):
        is_call = term.op is not Op.EITHER and term.args[0].op is Op.CALL
        if (truth := is_call or Evaluator(count).truth(term.args[0])) is None:
            break
        term = term.alternatives[0 if truth else 1]
    return term


def counts_reaching(trace: Trace, site: TermSite, counts: Sequence[int]) -> list[int]:
    """The counts at which a test gets to the site, and would fail if the code there raised.

    A condition on the count that cannot be worked out is assumed to protect the site.
    """
    if any(condition.op is Op.TOLERATED for condition in site.conditions):
        return []
    skips = [term.site.conditions for term in trace.terms if term.op is Op.SKIP]

    def may_hold(condition: Term, at: Evaluator) -> bool:
        return not follows_count(condition) if (truth := at.truth(condition)) is None else truth

    def may_skip(conditions: Sequence[Term], at: Evaluator) -> bool:
        return any(map(follows_count, conditions)) if (truth := at.all_hold(conditions)) is None else truth

    def reaches(at: Evaluator) -> bool:
        return all(may_hold(c, at) for c in site.conditions) and not any(may_skip(s, at) for s in skips)

    return [count for count in counts if reaches(Evaluator(count))]
