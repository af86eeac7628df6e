"""Applies the rules to the files of one commit."""

import ast
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import cast

from bot.change.codebase import BaseCodebase, Codebase, Unreadable
from bot.model import Location
from bot.rules.dropped_remainder import dropped_remainder
from bot.rules.edits import Edits
from bot.rules.fixed_override import fixed_override
from bot.rules.flow.program import Program
from bot.rules.flow.symbols import Question
from bot.rules.flow.terms import Def, Function
from bot.rules.flow.trace import Trace
from bot.rules.global_rank_device import global_rank_device
from bot.rules.literal_on_mesh import literal_on_mesh
from bot.rules.lone_collective import lone_collective
from bot.rules.relevance import Relevance
from bot.rules.spans import span, statements_around
from bot.rules.suspicion import Lead
from bot.rules.unbound_device import unbound_device

Rule = Callable[[Program, Trace, Sequence[int]], Iterable[Lead]]

# Where two rules point at one line for one kind, the earlier speaks.
RULES: tuple[Rule, ...] = (
    dropped_remainder,
    fixed_override,
    literal_on_mesh,
    global_rank_device,
    unbound_device,
    lone_collective,
)


@dataclass(frozen=True)
class Found:
    lead: Lead
    # The lines of the function that was being read; None for the module's own code.
    origin: range | None

    @property
    def location(self) -> Location:
        return self.lead.site.location


@dataclass(frozen=True)
class _Outcome:
    """Of applying the rules to one function."""

    found: list[Found]
    # What was looked up for its trace. None if the rules also looked elsewhere, such as at its callers.
    asked: list[Set[Question]] | None
    terms: int


class _Watched:
    """Stands for the program, and notes whether a rule has used it."""

    def __init__(self, program: Program) -> None:
        self._program, self.was_used = program, False

    def __getattr__(self, name: str) -> object:
        self.was_used = True
        return getattr(self._program, name)


class _Outcomes(dict[tuple[Function | str, tuple[int, ...]], _Outcome]):
    """By function, or by path for a module's own code, and counts."""

    def __init__(self, codebase: Codebase) -> None:
        super().__init__()


class Side:
    """The leads of one commit."""

    def __init__(self, codebase: Codebase, counts: Sequence[int], deadline: float) -> None:
        self.deadline = deadline
        self.program = codebase.shared(Program)
        self.counts = tuple(counts)
        self.gaps: dict[str, str] = {}
        self.leads = cache(self._leads)
        self.places = cache(lambda path: {found.location for found in self.leads(path)})
        self.alike = cache(self._alike)
        self._outcomes = codebase.shared(_Outcomes)

    def outcomes(self, path: str) -> Iterator[tuple[Function, _Outcome | None]]:
        """None for a function that the rules have not got through."""
        with suppress(Unreadable):
            yield from ((f, self._outcomes.get((f, self.counts))) for f in self.program.functions(path))

    def _alike(self, path: str) -> dict[object, list[Location]]:
        """The places of a file's leads, by identity."""
        places: dict[object, list[Location]] = defaultdict(list)
        for found in self.leads(path):
            places[self.identity(found)].append(found.location)
        return places

    def _due(self, path: str) -> Iterable[Function]:
        return self.program.functions(path)

    def _leads(self, path: str) -> list[Found]:
        found: list[Found] = []
        try:
            self._check_time()
            functions = [None, *self._due(path)]
        except Unreadable as error:
            self.gaps[path] = str(error)
            return found
        for function in functions if self.program.codebase.shared(Relevance).holds_for(path) else ():
            key = function or path, self.counts
            try:
                if key not in self._outcomes:
                    self._check_time()
                    self._outcomes[key] = self._apply(path, function)
                found += self._outcomes[key].found
            except Unreadable as error:
                self.gaps.setdefault(path, str(error))
        return found

    def _apply(self, path: str, function: Function | None) -> _Outcome:
        trace, watched = self.program.trace(path, function), _Watched(self.program)
        leads = [lead for rule in RULES for lead in rule(cast(Program, watched), trace, self.counts)]
        found = [Found(lead, span(function.node) if function else None) for lead in leads]
        asked = None if watched.was_used else [stretch.asked for stretch in trace.stretches]
        return _Outcome(found, asked, len(trace.stretches[-1].terms))

    def _check_time(self) -> None:
        if time.monotonic() >= self.deadline:
            raise Unreadable("the rules ran out of time before they had read all of it")

    def identity(self, found: Found) -> tuple[object, ...]:
        """What stays the same when lines move, or when the file is renamed."""
        path, line = found.lead.site[:2]
        around = statements_around(self.program.codebase.tree(path), line)
        owners = [node.name for node in around if isinstance(node, Def | ast.ClassDef)]
        return found.lead.kind, found.lead.size, *owners


class BaseSide(Side):
    """Passes over a function that has no lead now, if the base has it and all that it uses unchanged."""

    def __init__(self, base: BaseCodebase, now: Side, deadline: float) -> None:
        super().__init__(base, now.counts, deadline)
        self._now, self._edits = now, Edits(base)

    def effort(self, path: str) -> int:
        """About how many terms there are to read."""
        return sum(outcome.terms for _, outcome in self._unsettled(path) if outcome)

    def _due(self, path: str) -> Iterable[Function]:
        unsettled = {function.name for function, _ in self._unsettled(path)}
        return [
            function
            for function in self.program.functions(path)
            if function.name in unsettled or self._edits.alter({(path, function.name)})
        ]

    def _unsettled(self, path: str) -> Iterator[tuple[Function, _Outcome | None]]:
        for function, outcome in self._now.outcomes(path):
            asked = outcome.asked if outcome and not outcome.found else None
            if asked is None or any(map(self._edits.alter, [{(path, function.name)}, *asked])):
                yield function, outcome
