"""Builds terms, and holds the state of one trace: its variables, conditions and call stack."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from operator import is_not
from typing import NamedTuple, TypeVar

from bot.analysis.resolver import ClassRef
from bot.rules.flow.terms import COLLECTIONS, FunctionRef, Op, Term, TermSite

_K = TypeVar("_K")

MAX_TERMS = 40_000
_MAX_CONDITIONS = 24
_NO_KEYWORDS: Mapping[str, Term] = {}


class TooManyTerms(Exception):
    pass


@dataclass(eq=False)
class Frame:
    path: str
    outer: "Frame | None" = None
    owner: ClassRef | None = None
    receiver: Term | None = None
    variables: dict[str, Term] = field(default_factory=dict)
    returns: list[Term] = field(default_factory=list)
    yields: list[Term] = field(default_factory=list)
    closures: list["Closure"] = field(default_factory=list)


class Closure(NamedTuple):
    function: FunctionRef
    outer: Frame | None = None
    owner: ClassRef | None = None
    receiver: Term | None = None


class TermBuilder:
    def __init__(self, path: str) -> None:
        self.terms: list[Term] = []
        self.frame = Frame(path)
        self.line = 1
        self.conditions: tuple[Term, ...] = ()
        self.stack: tuple[FunctionRef, ...] = ()
        self.within: tuple[Term, ...] = ()
        # Attributes that were assigned, by the key of their object.
        self.fields: dict[tuple[int, str], Term] = {}

    def make(
        self,
        op: Op,
        *args: Term,
        name: str = "",
        keywords: Mapping[str, Term] | None = None,
        value: object = None,
    ) -> Term:
        if len(self.terms) >= MAX_TERMS:
            raise TooManyTerms
        keys: list[object] = [arg.key for arg in args] if args else []
        if name in ("+", "*") and op is Op.OPERATOR:
            keys.sort(key=hash)
        if keywords:
            keys += [(word, term.key) for word, term in keywords.items()]
        # hash(-1) == hash(-2)
        held = str(value) if value == -1 else value
        key = hash((op, name, held, *keys))
        # Calling `TermSite` would take twice as long.
        place = self.frame.path, self.line, self.conditions[-_MAX_CONDITIONS:], self.stack, self.within
        made = Term(op, tuple.__new__(TermSite, place), key, name, args, keywords or _NO_KEYWORDS, value)
        self.terms.append(made)
        return made

    def constant(self, value: object) -> Term:
        return self.make(Op.CONSTANT, value=value)

    def unknown(self, name: str = "") -> Term:
        """Makes an unknown value. Two unknowns are equal only if they have the same name."""
        return self.make(Op.UNKNOWN, name=name, value=None if name else len(self.terms))

    def operator(self, symbol: str, *args: Term) -> Term:
        return self.make(Op.OPERATOR, *args, name=symbol)

    def any_of(self, terms: Sequence[Term]) -> Term:
        if len(terms) == 1:
            return terms[0]
        return self.make(Op.ANY, *terms) if terms else self.unknown()

    def counting(self, first: Term, name: str) -> Term:
        """A counter's literal is only its first value. Taken for all, it hides what `step > 0` guards."""
        return first if first.integer is None else self.any_of([first, self.unknown()]).labelled(name)

    def either(self, condition: Term, one: Term, other: Term) -> Term:
        if one.site is other.site:
            return one
        if one.op is other.op is Op.DICT:
            entries = self.merged(condition, one.keywords, other.keywords)
            return self.make(Op.DICT, *one.args[:1], *other.args[:1], keywords=entries)
        if one.op is other.op is Op.TUPLE and len(one.args) == len(other.args):
            pairs = zip(one.args, other.args, strict=True)
            return self.make(Op.TUPLE, *(self.either(condition, a, b) for a, b in pairs))
        choice = self.make(Op.EITHER, condition, one, other)
        return choice.labelled(one.labels[-1]) if one.labels and one.labels[-1] in other.labels else choice

    def merged(self, condition: Term, one: Mapping[_K, Term], other: Mapping[_K, Term]) -> dict[_K, Term]:
        merged = {**other, **one}
        # This stays in C: an object has hundreds of attributes, and a branch changes few.
        differs = map(is_not, merged.values(), other.values())
        for name in [*compress(other, differs)]:
            merged[name] = self.either(condition, merged[name], other[name])
        return merged

    def updated(self, old: Term, entries: Mapping[str, Term]) -> Term:
        known = old.keywords if old.op is Op.DICT else {}
        entries = {name: term.labelled(name) for name, term in entries.items()}
        for name in entries.keys() & known.keys():
            self.make(Op.OVERRIDE, known[name], entries[name])
        return self.make(Op.DICT, *(old.args if old.op is Op.DICT else (old,)), keywords={**known, **entries})

    def index(self, base: Term, position: Term) -> Term:
        number = position.integer
        if base.op is Op.TUPLE and number is not None and -len(base.args) <= number < len(base.args):
            return base.args[number]
        if key := position.text:
            if base.op is Op.DICT and key in base.keywords:
                return base.keywords[key]
            return self.make(Op.INDEX, base, position).labelled(key)
        return self.make(Op.INDEX, base, position)

    def each(self, source: Term) -> Term:
        if source.op in COLLECTIONS:
            return self.any_of(source.args)
        if source.is_call("zip"):
            return self.make(Op.TUPLE, *map(self.each, source.args))
        if source.is_call("enumerate") and source.args:
            return self.make(Op.TUPLE, self.unknown("index"), self.each(source.args[0]))
        return self.make(Op.EACH, source)

    @contextmanager
    def assuming(self, *conditions: Term) -> Iterator[None]:
        before = self.conditions
        self.conditions += conditions
        yield
        self.conditions = before

    @contextmanager
    def during(self, *terms: Term) -> Iterator[None]:
        before = self.within
        self.within += terms
        yield
        self.within = before

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        before = self.frame, self.line, self.conditions, self.stack, self.within
        self.frame = frame
        yield
        self.frame, self.line, self.conditions, self.stack, self.within = before
