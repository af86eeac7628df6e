"""Runs the rules over the changed or named code, compares with the base, and merges identical copies."""

import math
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import PurePosixPath

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.parser import collecting_seldom
from bot.analysis.syntax import def_around, span_around
from bot.model import Kind, Unchecked
from bot.probe.names import is_test_code
from bot.rules.copies import copies_of, files_that_may_copy, places_of
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Program
from bot.rules.ranks.wrappers import WRAPPING_CALLS
from bot.rules.scan import BaseScan, CommitScan

# The lines to review in each file. None stands for all of them.
Scope = Mapping[str, Collection[int] | None]

# Tracing this many terms takes about as long as searching a large repository for copies.
_COSTLY_TERMS = 100_000
_MAX_IMPORTERS = 3


@collecting_seldom()
def suspect(
    head: Codebase, base: BaseCodebase | None, scope: Scope, counts: Sequence[int], seconds: float = math.inf
) -> tuple[list[StaticEvidence], list[Unchecked]]:
    """Returns what the rules find in the functions of the scope, and the files that they could not read."""
    deadline = time.monotonic() + seconds
    now = CommitScan(head, counts, deadline)
    # The base gets extra time: if its scan were cut short, old bugs would look new.
    before = BaseScan(base, now, deadline + seconds) if base else None
    paths = sorted(path for path in scope if path.endswith(".py"))
    evidence = []
    # A helper gets its model from the script that wraps it, which need not have changed.
    scripts = dict.fromkeys(_wrapping_importers(now.program, paths), ()) if base else {}
    scope = {**scripts, **scope}
    for path in (*paths, *scripts):
        for found in now.evidence(path):
            introduced = _is_new(found, path, now, before) if before else None
            # What the change introduced counts even if it only edited a helper or a constant.
            if introduced or _is_in_scope(found, path, scope, head):
                evidence.append(_completed(found, now, introduced))
    if before:
        for path in paths:
            evidence = [*_unfixed_copies(path, now, before), *evidence]
    gaps = [Unchecked(what=path, why=now.gaps[path], gap=True) for path in paths if path in now.gaps]
    return _merged(evidence), gaps


def _wrapping_importers(program: Program, paths: Sequence[str]) -> list[str]:
    changed = {path for path in paths if not is_test_code(path)}
    wrapping = {path for call in WRAPPING_CALLS for path in program.mentioning(call)} if changed else set()
    names = {os.fsencode(PurePosixPath(path).stem) for path in changed}
    due = (path for path in sorted(wrapping - {*paths}) if not is_test_code(path))
    naming = (path for path in due if any(name in program.codebase.sources[path] for name in names))
    return [*islice((path for path in naming if changed & {*program.imported_files(path)}), _MAX_IMPORTERS)]


def _is_in_scope(found: StaticEvidence, path: str, scope: Scope, head: Codebase) -> bool:
    place = found.location
    spans = [(path, found.traced), (place.path, span_around(head.tree(place.path), place.line))]
    return scope[path] is None or any(
        file in scope and ((lines := scope[file]) is None or any(line in lines for line in held))
        for file, held in spans
    )


def _is_new(found: StaticEvidence, path: str, now: CommitScan, before: BaseScan) -> bool:
    base, identity = before.base, now.identity(found)
    old_path, home = base.old_path(path), base.old_path(found.location.path)
    old = [at for at in before.places_by_identity(old_path)[identity] if at.path == home] if old_path else []
    if len({*now.places_by_identity(path)[identity]}) <= len({*old}):
        return False
    # The function has more such lines than it had. The old ones are those whose text is unchanged.
    text = base.head.line(found.location.path, found.location.line).strip()
    return not any(base.line(place.path, place.line).strip() == text for place in old)


def _completed(found: StaticEvidence, scan: CommitScan, introduced: bool | None) -> StaticEvidence:
    place = found.location
    copies = copies_of(scan.codebase, place)
    if found.kind is not Kind.DROPPED_TOKENS:
        # These bugs depend on what the copy calls, so the rules must find them in the copy too.
        copies = tuple(copy for copy in copies if copy in scan.places(copy.path))
    lines = span_around(scan.codebase.tree(place.path), place.line)
    return replace(found, span=lines, copies=copies, introduced=introduced)


def _unfixed_copies(path: str, now: CommitScan, before: BaseScan) -> Iterator[StaticEvidence]:
    old_path = before.base.old_path(path)
    is_unread = not now.evidence(path) and path in now.gaps
    if not old_path or old_path not in before.base.restored or is_unread or before.cached(old_path).is_clean:
        return
    if not now.evidence(path) and before.cost(path) > _COSTLY_TERMS and not _may_have_copy(path, now, before):
        return
    kept = {now.identity(found) for found in now.evidence(path)}
    for old in before.evidence(old_path):
        if old.location.path != old_path or before.identity(old) in kept:
            continue
        function = def_around(before.base.tree(old_path), old.location.line)
        # A function that was deleted or moved was not fixed.
        if not function or function.name not in now.program.defs(path):
            continue
        note = f"This change mended the twin of `{function.name}` in {path}, but not this copy."
        for place in places_of(now.program, function, old.location.line):
            for found in now.evidence(place.path):
                if found.location == place and found.kind is old.kind:
                    yield replace(_completed(found, now, True), message=f"{note} {found.message}")


def _may_have_copy(path: str, now: CommitScan, before: BaseScan) -> bool:
    """Whether a function of the old file may have a buggy copy elsewhere. If not, the file needs no scan."""
    functions = chain.from_iterable(before.program.defs(path).values())
    sources, files = now.codebase.sources, set[str]()
    for function in functions:
        files |= {*files_that_may_copy(now.program, function)} - {path}
        # Scanning those would cost more than it saves.
        if sum(len(sources[file]) for file in files) > len(sources[path]):
            return True
    return any(map(now.evidence, files))


def _merged(evidence: list[StaticEvidence]) -> list[StaticEvidence]:
    """Keeps one piece of evidence for each line and its copies, preferring one that the change introduced."""
    kept, seen = [], set()
    for found in sorted(evidence, key=lambda found: not found.introduced):
        if (found.kind, found.location) not in seen:
            kept.append(found)
            seen |= {(found.kind, place) for place in (found.location, *found.copies)}
    return sorted(kept, key=lambda found: (found.location.path, found.location.line))
