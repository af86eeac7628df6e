"""Runs the rules over a scope, and turns their leads into one suspicion for each cause."""

import gc
import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from bot.analysis.codebase import BaseCodebase, Codebase, Unreadable
from bot.analysis.spans import def_around, span_around
from bot.model import Kind, Unchecked
from bot.rules.base_side import BaseSide
from bot.rules.copies import copies, homes_of_copies, places_of
from bot.rules.evidence import StaticEvidence
from bot.rules.outcome import Found
from bot.rules.side import Side

Scope = Mapping[str, Collection[int] | None]

# Reading so many terms takes about as long as searching a large repository for copies.
_DEAR_TERMS = 100_000


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """At its default pace, the collector spends two fifths of the time going over syntax trees."""
    pace = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*pace)


@_collecting_seldom()
def suspect(
    head: Codebase, base: BaseCodebase | None, scope: Scope, counts: Sequence[int], seconds: float = math.inf
) -> tuple[list[StaticEvidence], list[Unchecked]]:
    """Reads the functions that hold a line of the scope; None stands for all lines of a file."""
    deadline = time.monotonic() + seconds
    now = Side(head, counts, deadline)
    # The base has time of its own: cut short, it would make old faults look new.
    before = BaseSide(base, now, deadline + seconds) if base else None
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


def _is_in_scope(found: Found, path: str, scope: Scope, head: Codebase) -> bool:
    place = found.location
    spans = [(path, found.origin or range(0)), (place.path, span_around(head.tree(place.path), place.line))]
    return scope[path] is None or any(
        file in scope and ((lines := scope[file]) is None or any(line in lines for line in held))
        for file, held in spans
    )


def _is_new(found: Found, path: str, now: Side, before: BaseSide, base: BaseCodebase) -> bool:
    old_path, identity = base.old_path(path), now.identity(found)
    home = base.old_path(found.location.path)
    old = [place for place in before.alike(old_path)[identity] if place.path == home] if old_path else []
    if len({*now.alike(path)[identity]}) <= len({*old}):
        return False
    # The function has more of them than it had: the old ones are those whose text is unchanged.
    text = base.head.line(found.location.path, found.location.line).strip()
    return not any(base.line(place.path, place.line).strip() == text for place in old)


def _suspicion(found: Found, side: Side, introduced: bool | None) -> StaticEvidence:
    lead, place = found.lead, found.location
    lines = span_around(side.program.codebase.tree(place.path), place.line)
    same = copies(side.program, place)
    if lead.kind is not Kind.DROPPED_TOKENS:
        # The fault depends on what the copy calls, so each copy has to show it too.
        same = tuple(c for c in same if c in side.places(c.path))
    trail = tuple(site.location for site in lead.trail)
    return StaticEvidence(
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
        lead.axis,
        lead.by_global_rank,
    )


def _left_unfixed(path: str, now: Side, before: BaseSide, base: BaseCodebase) -> Iterator[StaticEvidence]:
    """The copies that still have a fault which the change mended in this file."""
    old_path = base.old_path(path)
    if old_path is None or old_path not in base.restored or (now.leads(path) == [] and path in now.gaps):
        return
    if before.is_clear(old_path):
        return
    if not now.leads(path) and before.effort(path) > _DEAR_TERMS and not _may_have_twin(path, now, before):
        return
    kept = {now.identity(found) for found in now.leads(path)}
    for old in before.leads(old_path):
        if old.location.path != old_path or before.identity(old) in kept:
            continue
        function = def_around(base.tree(old_path), old.location.line)
        # A function that was deleted or moved was not mended.
        if not function or function.name not in now.program.defs(path):
            continue
        for place in places_of(now.program, function, old.location.line):
            for found in now.leads(place.path):
                if found.location == place and found.lead.kind is old.lead.kind:
                    suspicion = _suspicion(found, now, True)
                    note = f"This change mended the twin of `{function.name}` in {path}, but not this copy."
                    yield replace(suspicion, message=f"{note} {suspicion.message}")


def _may_have_twin(path: str, now: Side, before: BaseSide) -> bool:
    """False spares reading the old file: none of its functions has a copy in another file with a lead."""
    try:
        functions = chain.from_iterable(before.program.defs(path).values())
    except Unreadable:
        return True
    sources = now.program.codebase.sources
    homes = homes_of_copies(now.program, functions, path)
    is_dearer = homes is None or sum(len(sources[home]) for home in homes) > len(sources[path])
    return is_dearer or any(map(now.leads, homes or ()))


def _merged(suspicions: list[StaticEvidence]) -> list[StaticEvidence]:
    """One for each line and its copies; one that the change brought in stands for the rest."""
    kept, seen = [], set()
    for suspicion in sorted(suspicions, key=lambda suspicion: not suspicion.introduced):
        if (suspicion.kind, suspicion.location) not in seen:
            kept.append(suspicion)
            seen |= {(suspicion.kind, place) for place in (suspicion.location, *suspicion.copies)}
    return sorted(kept, key=lambda suspicion: (suspicion.location.path, suspicion.location.line))
