"""Applies the rules to the files of one commit."""

import ast
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import cast

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.spans import span, statements_around
from bot.analysis.syntax import Def
from bot.model import Location
from bot.rules.dropped_remainder import dropped_remainder
from bot.rules.evidence import Lead
from bot.rules.fixed_override import fixed_override
from bot.rules.flow.program import Program
from bot.rules.flow.terms import Function
from bot.rules.flow.trace import Trace
from bot.rules.global_rank_device import global_rank_device
from bot.rules.literal_on_mesh import literal_on_mesh
from bot.rules.lone_collective import lone_collective
from bot.rules.memory import Memory
from bot.rules.outcome import FileOutcomes, Found, Outcome
from bot.rules.relevance import Relevance
from bot.rules.rounded_to_zero import rounded_to_zero
from bot.rules.unbound_device import unbound_device

Rule = Callable[[Program, Trace, Sequence[int]], Iterable[Lead]]

# Where two rules point at one line for one kind, the earlier speaks.
RULES: tuple[Rule, ...] = (
    dropped_remainder,
    fixed_override,
    literal_on_mesh,
    rounded_to_zero,
    global_rank_device,
    unbound_device,
    lone_collective,
)


class _Watched:
    """Stands for the program, and notes whether a rule has used it."""

    def __init__(self, program: Program) -> None:
        self._program, self.was_used = program, False

    def __getattr__(self, name: str) -> object:
        self.was_used = True
        return getattr(self._program, name)


class _Outcomes(dict[tuple[Function | str, tuple[int, ...]], Outcome]):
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
        self._memory = cache(lambda path: Memory(codebase, path, self.counts))

    def is_clear(self, path: str) -> bool:
        """Whether an earlier check has shown that the file has no lead."""
        return self._memory(path).is_clear

    def outcomes(self, path: str) -> Iterator[tuple[Function, Outcome | None]]:
        """None for a function that the rules have not got through."""
        with suppress(Unreadable):
            yield from ((f, self._known(path, f)) for f in self.program.functions(path))

    def _known(self, path: str, function: Function | None) -> Outcome | None:
        return self._outcomes.get((function or path, self.counts)) or self._recall(path, function)

    def _recall(self, path: str, function: Function | None) -> Outcome | None:
        return self._memory(path).recall(function)

    def _keep(self, path: str, outcomes: FileOutcomes) -> None:
        self._memory(path).keep(outcomes)

    def _alike(self, path: str) -> dict[object, list[Location]]:
        """The places of a file's leads, by identity."""
        places: dict[object, list[Location]] = defaultdict(list)
        for found in self.leads(path):
            places[self.identity(found)].append(found.location)
        return places

    def _due(self, path: str) -> Iterable[Function]:
        return self.program.functions(path)

    def _leads(self, path: str) -> list[Found]:
        try:
            self._check_time()
            if self.is_clear(path):
                return []
            functions = [None, *self._due(path)]
        except Unreadable as error:
            self.gaps[path] = str(error)
            return []
        is_relevant = self.program.codebase.shared(Relevance).holds_for(path)
        outcomes = {function: self._outcome(path, function) for function in functions if is_relevant}
        self._keep(path, outcomes)
        return [found for outcome in outcomes.values() if outcome for found in outcome.found]

    def _outcome(self, path: str, function: Function | None) -> Outcome | None:
        try:
            if not (outcome := self._known(path, function)):
                self._check_time()
                outcome = self._outcomes[function or path, self.counts] = self._apply(path, function)
        except Unreadable as error:
            self.gaps.setdefault(path, str(error))
            return None
        return outcome

    def _apply(self, path: str, function: Function | None) -> Outcome:
        trace, watched = self.program.trace(path, function), _Watched(self.program)
        leads = [lead for rule in RULES for lead in rule(cast(Program, watched), trace, self.counts)]
        found = [Found(lead, span(function.node) if function else None) for lead in leads]
        asked = None if watched.was_used else [stretch.asked for stretch in trace.stretches]
        return Outcome(found, asked, len(trace.stretches[-1].terms))

    def _check_time(self) -> None:
        if time.monotonic() >= self.deadline:
            raise Unreadable("the rules ran out of time before they had read all of it")

    def identity(self, found: Found) -> tuple[object, ...]:
        """What stays the same when lines move, or when the file is renamed."""
        path, line = found.lead.site[:2]
        around = statements_around(self.program.codebase.tree(path), line)
        owners = [node.name for node in around if isinstance(node, Def | ast.ClassDef)]
        return found.lead.kind, found.lead.size, *owners
