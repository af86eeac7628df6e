"""Terms: each is a value, given as the expression that computes it, with variables and calls resolved."""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from bot.analysis.syntax import Def
from bot.model import Location

# A walk stops after this many terms. Real sizes have fewer, and hostile ones must not cost more.
MAX_WALK = 600
# The keyword under which a call to a library keeps a `**mapping` whose entries are not all known.
UNKNOWN_KEYWORDS = "**"


class Op(IntEnum):
    CONSTANT = auto()  # `value`
    UNKNOWN = auto()  # a parameter, or anything that is not followed
    EXTERNAL = auto()  # a builtin, or a name from outside the project; `value` is its dotted name
    MODULE = auto()  # `value` is a ModuleRef
    FUNCTION = auto()  # `value` is a Closure
    CLASS = auto()  # `value` is a ClassRef
    OBJECT = auto()  # `value` is its ClassRef
    ATTRIBUTE = auto()  # args[0].name
    INDEX = auto()  # args[0][args[1]]
    SLICE = auto()  # lower, upper, step
    CALL = auto()  # name(*args), a method's receiver first; `value` is the dotted name, if it is external
    APPLY = auto()  # args[0](*args[1:]), where args[0] is the result of a call or a choice
    OPERATOR = auto()  # `name` is the symbol
    TUPLE = auto()  # a list or tuple of exactly these
    MANY = auto()  # a collection of any number of these
    DICT = auto()  # `keywords`
    EACH = auto()  # an element of args[0]
    EITHER = auto()  # args[1] if args[0] else args[2]
    ANY = auto()  # one of these
    OVERRIDE = auto()  # args[1] took the place of the default args[0]
    TEST = auto()  # `if args[0]`
    LOOP = auto()  # `for _ in args[0]`
    STORE = auto()  # args[0].name is assigned, where args[0] is the result of a call
    UNBOUND = auto()  # the variable `name` is read, which was assigned only if all these hold
    ASSERT = auto()
    RAISE = auto()
    RETURN = auto()
    JUMP = auto()  # `name` is "break" or "continue"
    SKIP = auto()  # the test is skipped from here on
    FINALLY = auto()  # a `try` that has such a block; or that block, with the first as args[0]
    TOLERATED = auto()  # a condition: an error here is expected or caught, or the code may never be called


COLLECTIONS, CHOICES = (Op.TUPLE, Op.MANY), (Op.EITHER, Op.ANY)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


class FunctionRef(NamedTuple):
    path: str
    node: Def | ast.Lambda

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")


class TermSite(NamedTuple):
    """Where and under which conditions an expression was evaluated. Each evaluation has its own object."""

    path: str
    line: int
    # What must be true to get here.
    conditions: tuple["Term", ...]
    # The calls that led here, outermost first.
    stack: tuple[FunctionRef, ...]
    # The calls, loops, `with` and FINALLY blocks that are under way, outermost first. A `while` is its TEST.
    within: tuple["Term", ...] = ()

    @property
    def calls(self) -> list["Term"]:
        return [term for term in self.within if isinstance(term.value, FunctionRef)]

    @property
    def contexts(self) -> list["Term"]:
        """What the `with` blocks around it have entered."""
        return [term.args[0] for term in self.within if term.is_call("__enter__") and term.value is None]

    @property
    def loops(self) -> list["Term"]:
        return [term for term in self.within if term.op in (Op.LOOP, Op.TEST)]

    @property
    def tested(self) -> Iterator["Term"]:
        """The terms that its conditions are made from."""
        return (part for each in self.conditions for part in walk(each))

    @property
    def location(self) -> Location:
        return Location(self.path, self.line)


# Never changed once made. A frozen dataclass is several times slower to build, and these are many.
@dataclass(eq=False, slots=True)
class Term:
    op: Op
    site: TermSite = field(repr=False)
    # Equal for terms that compute the same thing, wherever they are written.
    key: int = field(repr=False)
    name: str = ""
    args: tuple["Term", ...] = ()
    keywords: Mapping[str, "Term"] = field(default_factory=dict)
    value: object = None
    # The variables, parameters and keys that have held it, and the functions that have returned it.
    labels: tuple[str, ...] = ()
    # The call to the project that last returned it.
    origin: "Term | None" = field(default=None, repr=False)

    def labelled(self, label: str) -> "Term":
        return self if label in self.labels else self._copy((*self.labels[-7:], label), self.origin)

    def returned_by(self, call: "Term") -> "Term":
        return self._copy(self.labels if call.name in self.labels else (*self.labels[-7:], call.name), call)

    def _copy(self, labels: tuple[str, ...], origin: "Term | None") -> "Term":
        return Term(
            self.op, self.site, self.key, self.name, self.args, self.keywords, self.value, labels, origin
        )

    def unwrapped(self, *calls: str) -> "Term":
        """Strips calls of these names: `x` for `list(sorted(x))`."""
        term = self
        while term.is_call(*calls) and term.args:
            term = term.args[0]
        return term

    @property
    def location(self) -> Location:
        return self.site.location

    def is_operator(self, *symbols: str) -> bool:
        return self.op is Op.OPERATOR and self.name in symbols

    def is_call(self, *names: str) -> bool:
        return self.op is Op.CALL and self.name in names

    def argument(self, position: int, *names: str) -> "Term | None":
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        return self.args[position] if position < len(self.args) else None

    @property
    def names(self) -> tuple[str, ...]:
        named = self.op in (Op.UNKNOWN, Op.ATTRIBUTE, Op.MODULE, Op.CALL)
        return (*self.labels, self.name) if named else self.labels

    @property
    def integer(self) -> int | None:
        return self.value if self.op is Op.CONSTANT and type(self.value) is int else None

    @property
    def text(self) -> str | None:
        return self.value if self.op is Op.CONSTANT and isinstance(self.value, str) else None

    @property
    def is_none(self) -> bool:
        return self.op is Op.CONSTANT and self.value is None

    @property
    def dotted(self) -> str:
        """The full name of the called function, if that was imported from outside the project."""
        return self.value if self.op is Op.CALL and isinstance(self.value, str) else ""

    @property
    def alternatives(self) -> tuple["Term", ...]:
        if self.op is Op.EITHER:
            return self.args[1:]
        return self.args if self.op is Op.ANY or self.is_operator("or") else ()

    @property
    def parts(self) -> tuple["Term", ...]:
        """The terms that its value is made from. The condition of a choice is not one of them."""
        return self.args[1:] if self.op is Op.EITHER else (*self.args, *self.keywords.values())


def walk(term: Term, into: Callable[[Term], Iterable[Term]] = lambda term: term.parts) -> Iterator[Term]:
    queue, seen = [term], {id(term)}
    for found in queue:
        yield found
        for part in into(found):
            if id(part) not in seen and len(queue) < MAX_WALK:
                seen.add(id(part))
                queue.append(part)


def choices(term: Term) -> list[Term]:
    """The term, and each value that it may turn out to be."""
    return [*walk(term, lambda each: each.alternatives)]


def contains(whole: Term, part: Term) -> bool:
    """Whether the value of `part`, wherever that is written, goes into `whole`."""
    return any(each.key == part.key for each in walk(whole))


def exclusive(one: TermSite, other: TermSite) -> bool:
    """Whether the two lie in branches of which only one runs."""
    return any(_rules_out(condition, other.conditions) for condition in one.conditions)


def on_same_path(terms: Iterable[Term], site: TermSite) -> list[Term]:
    """Keeps the terms that are not `exclusive` of the site. Neighbouring terms share one test."""
    found, conditions, kept = [], None, True
    for term in terms:
        if term.site.conditions != conditions:
            conditions, kept = term.site.conditions, not exclusive(term.site, site)
        if kept:
            found.append(term)
    return found


@lru_cache(maxsize=2**12)
def _rules_out(condition: Term, others: tuple[Term, ...]) -> bool:
    return any(_opposed(condition, other) or _opposed(other, condition) for other in others)


def _opposed(one: Term, other: Term) -> bool:
    if one.name not in ("not", "==", "!="):
        return False
    if one.is_operator("not"):
        return one.args[0].key == other.key
    if not (one.is_operator("==", "!=") and other.is_operator("==")) or one.args[0].key != other.args[0].key:
        return False
    if one.name == "!=":
        return one.args[1].key == other.args[1].key
    return one.args[1].key != other.args[1].key and one.args[1].op is other.args[1].op is Op.CONSTANT
