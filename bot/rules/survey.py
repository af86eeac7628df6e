"""Runs the rules over a scope, and turns their leads into one suspicion for each cause."""

import ast
import gc
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from bot.change.codebase import BaseCodebase, Codebase, Unreadable
from bot.model import Kind, Location, Unchecked
from bot.rules.copies import copies, places_of
from bot.rules.dropped_remainder import dropped_remainder
from bot.rules.fixed_override import fixed_override
from bot.rules.flow.program import Program
from bot.rules.flow.terms import Def, Trace
from bot.rules.global_rank_device import global_rank_device
from bot.rules.literal_on_mesh import literal_on_mesh
from bot.rules.lone_collective import lone_collective
from bot.rules.relevance import Relevance
from bot.rules.spans import def_around, span, span_around, statements_around
from bot.rules.suspicion import Lead, Suspicion
from bot.rules.unbound_device import unbound_device

Rule = Callable[[Program, Trace, Sequence[int]], Iterable[Lead]]
Scope = Mapping[str, Collection[int] | None]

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
class _Found:
    lead: Lead
    # The lines of the function that was being read; None for the module's own code.
    origin: range | None

    @property
    def location(self) -> Location:
        return self.lead.site.location


class _Side:
    """The leads of one commit."""

    def __init__(self, codebase: Codebase, counts: Sequence[int], deadline: float) -> None:
        self.deadline = deadline
        self.program = codebase.shared(Program)
        self.relevance = codebase.shared(Relevance)
        self.counts = counts
        self.gaps: dict[str, str] = {}
        self.leads = cache(self._leads)

    def _leads(self, path: str) -> list[_Found]:
        found: list[_Found] = []
        try:
            self._check_time()
            functions = [None, *self.program.functions(path)]
        except Unreadable as error:
            self.gaps[path] = str(error)
            return found
        for function in functions if self.relevance.holds_for(path) else ():
            try:
                self._check_time()
                trace = self.program.trace(path, function)
                leads = [lead for rule in RULES for lead in rule(self.program, trace, self.counts)]
            except Unreadable as error:
                self.gaps.setdefault(path, str(error))
            else:
                found += (_Found(lead, span(function.node) if function else None) for lead in leads)
        return found

    def _check_time(self) -> None:
        if time.monotonic() >= self.deadline:
            raise Unreadable("the rules ran out of time before they had read all of it")

    def identity(self, found: _Found) -> tuple[object, ...]:
        """What stays the same when lines move, or when the file is renamed."""
        path, line = found.lead.site[:2]
        around = statements_around(self.program.codebase.tree(path), line)
        owners = [node.name for node in around if isinstance(node, Def | ast.ClassDef)]
        return found.lead.kind, found.lead.size, *owners


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """At its default pace, the collector spends two fifths of the time going over syntax trees."""
    pace = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*pace)


@_collecting_seldom()
def suspect(
    head: Codebase, base: BaseCodebase | None, scope: Scope, counts: Sequence[int], seconds: float = math.inf
) -> tuple[list[Suspicion], list[Unchecked]]:
    """Reads the functions that hold a line of the scope; None stands for all lines of a file."""
    deadline = time.monotonic() + seconds
    now = _Side(head, counts, deadline)
    # The base has time of its own: cut short, it would make old faults look new.
    before = _Side(base, counts, deadline + seconds) if base else None
    paths = sorted(path for path in scope if path.endswith(".py"))
    suspicions = []
    for path in paths:
        for found in now.leads(path):
            introduced = _is_new(found, path, now, before, base) if before and base else None
            # What a change brings in counts even where it only edited a helper or a constant.
            if introduced or _is_in_scope(found, path, scope, head):
                suspicions.append(_suspicion(found, now, introduced))
    if before and base:
        for path in paths:
            suspicions = [*_left_unfixed(path, now, before, base), *suspicions]
    gaps = [Unchecked(what=path, why=now.gaps[path], gap=True) for path in paths if path in now.gaps]
    return _merged(suspicions), gaps


def _is_in_scope(found: _Found, path: str, scope: Scope, head: Codebase) -> bool:
    place = found.location
    spans = [(path, found.origin or range(0)), (place.path, span_around(head.tree(place.path), place.line))]
    return scope[path] is None or any(
        file in scope and ((lines := scope[file]) is None or any(line in lines for line in held))
        for file, held in spans
    )


def _is_new(found: _Found, path: str, now: _Side, before: _Side, base: BaseCodebase) -> bool:
    old_path, identity = base.old_path(path), now.identity(found)
    home = base.old_path(found.location.path)
    old = (
        [
            o.location
            for o in before.leads(old_path)
            if o.location.path == home and before.identity(o) == identity
        ]
        if old_path
        else []
    )
    new = {other.location for other in now.leads(path) if now.identity(other) == identity}
    if len(new) <= len(set(old)):
        return False
    # The function has more of them than it had: the old ones are those whose text is unchanged.
    text = base.head.line(found.location.path, found.location.line).strip()
    return not any(base.line(place.path, place.line).strip() == text for place in old)


def _suspicion(found: _Found, side: _Side, introduced: bool | None) -> Suspicion:
    lead, place = found.lead, found.location
    lines = span_around(side.program.codebase.tree(place.path), place.line)
    same = copies(side.program, place)
    if lead.kind is not Kind.DROPPED_TOKENS:
        # The fault depends on what the copy calls, so each copy has to show it too.
        same = tuple(c for c in same if any(other.location == c for other in side.leads(c.path)))
    trail = tuple(site.location for site in lead.trail)
    return Suspicion(
        lead.kind,
        place,
        lead.message,
        lines,
        lead.size,
        lead.sibling,
        same,
        introduced,
        trail,
        lead.shows_when_run,
    )


def _left_unfixed(path: str, now: _Side, before: _Side, base: BaseCodebase) -> Iterator[Suspicion]:
    """The copies that still have a fault which the change mended in this file."""
    old_path = base.old_path(path)
    if old_path is None or old_path not in base.restored or (now.leads(path) == [] and path in now.gaps):
        return
    kept = {now.identity(found) for found in now.leads(path)}
    for old in before.leads(old_path):
        if old.location.path != old_path or before.identity(old) in kept:
            continue
        function = def_around(base.tree(old_path), old.location.line)
        # A function that was deleted or moved was not mended.
        if not function or not _defines(now, path, function.name):
            continue
        for place in places_of(now.program, function, old.location.line):
            for found in now.leads(place.path):
                if found.location == place and found.lead.kind is old.lead.kind:
                    suspicion = _suspicion(found, now, True)
                    note = f"This change mended the twin of `{function.name}` in {path}, but not this copy."
                    yield replace(suspicion, message=f"{note} {suspicion.message}")


def _defines(side: _Side, path: str, name: str) -> bool:
    nodes = ast.walk(side.program.codebase.tree(path))
    return any(isinstance(node, Def) and node.name == name for node in nodes)


def _merged(suspicions: list[Suspicion]) -> list[Suspicion]:
    """One for each line and its copies; one that the change brought in stands for the rest."""
    kept, seen = [], set()
    for suspicion in sorted(suspicions, key=lambda suspicion: not suspicion.introduced):
        if (suspicion.kind, suspicion.location) not in seen:
            kept.append(suspicion)
            seen |= {(suspicion.kind, place) for place in (suspicion.location, *suspicion.copies)}
    return sorted(kept, key=lambda suspicion: (suspicion.location.path, suspicion.location.line))
