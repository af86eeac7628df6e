"""Remembers between checks which functions are clean, meaning that no rule found anything in them."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from bot.analysis.cache import digest
from bot.analysis.changes import definition_texts
from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.resolver import Lookup, ModuleRef
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Program
from bot.rules.flow.terms import FunctionRef


class FunctionResult(NamedTuple):
    evidence: list[StaticEvidence]
    # What its trace looked up. None if a rule also looked elsewhere, such as at its callers.
    lookups: list[Set[Lookup]] | None
    terms: int


# The key None is the module's own code. The value None is for a function that could not be scanned.
FileResults = Mapping[FunctionRef | None, FunctionResult | None]


class _Stored(NamedTuple):
    # Whether `clean` has every function of the file, and its top-level code.
    is_complete: bool
    # The hashes of the file and of the files in which names were looked up.
    stamps: dict[str, str]
    # Each lookup as (file, name, an import's leading dots or None), then the digest of its result.
    digests: list[tuple[str, str, int | None, str]]
    # For each function's label: its number of terms, and its lookups as indexes into `digests`.
    clean: dict[str, tuple[int, list[int]]]


def digest_of(codebase: Codebase, lookup: Lookup) -> str:
    """Hashes the result of a lookup, to tell whether it is the same in another version of the code."""
    if isinstance(lookup, ModuleRef):
        return codebase.shared(Program).resolver.file(lookup) or ""
    path, name = lookup
    found = path in codebase.paths and codebase.shared(definition_texts, path).get(name)
    return digest(repr(found).encode())[:32] if found else ""


class FileCache:
    """The clean functions of one file. Each stays clean while all that it looked up keeps its text."""

    def __init__(self, codebase: Codebase, path: str, counts: Sequence[int]) -> None:
        self._codebase, self._path, self._key = codebase, path, ("rules", path, counts)
        self._is_on = codebase.memo.is_on and path in codebase.paths
        stored = codebase.memo.get(self._key, _Stored) if self._is_on else None
        self._stored = stored or _Stored(False, {}, [], {})

    @property
    def is_clean(self) -> bool:
        """Whether the whole file is clean, in which case it need not be parsed."""
        is_complete = self._stored.is_complete and self._is_unchanged(self._path)
        return is_complete and len(self._still_valid) == len(self._stored.digests)

    def load(self, function: FunctionRef | None) -> FunctionResult | None:
        stored = self._stored.clean.get(self._labels[function]) if self._stored.clean else None
        if not stored or not (function or self._is_unchanged(self._path)):
            return None
        terms, positions = stored
        if not all(map(self._still_valid.__contains__, positions)):
            return None
        return FunctionResult([], [{self._still_valid[at] for at in positions}], terms)

    def store(self, results: FileResults) -> None:
        if not self._is_on or not results:
            return
        positions: dict[Lookup, int] = {}
        clean = {}
        for function, result in results.items():
            if result and not result.evidence and result.lookups is not None:
                lookups = sorted(self._own_lookups(function).union(*result.lookups))
                places = [positions.setdefault(lookup, len(positions)) for lookup in lookups]
                clean[self._labels[function]] = result.terms, places
        # Digests that are still valid are reused, as computing them would parse unchanged files.
        known = {lookup: self._stored.digests[at] for at, lookup in self._still_valid.items()}
        digests = [known.get(lookup) or self._row(lookup) for lookup in positions]
        paths = {self._path, *(path for path, _, level, _ in digests if level is None)}
        stamps = {path: self._codebase.stamp(path) for path in paths}
        if (stored := _Stored(len(clean) == len(results), stamps, digests, clean)) != self._stored:
            self._codebase.memo.put(self._key, stored)

    def _row(self, lookup: Lookup) -> tuple[str, str, int | None, str]:
        level = lookup.level if isinstance(lookup, ModuleRef) else None
        return lookup[0], lookup[1], level, self._codebase.shared(digest_of, lookup)

    def _own_lookups(self, function: FunctionRef | None) -> set[Lookup]:
        if function is None:
            return set()
        owner = self._codebase.shared(Program).owner(function)
        return {(self._path, function.name), (self._path, owner.node.name if owner else function.name)}

    def _is_unchanged(self, path: str) -> bool:
        return self._stored.stamps.get(path) == self._codebase.stamp(path)

    @cached_property
    def _still_valid(self) -> dict[int, Lookup]:
        valid = {}
        for at, (path, name, level, old) in enumerate(self._stored.digests):
            lookup: Lookup = (path, name) if level is None else ModuleRef(path, name, level)
            is_untouched = level is None and self._is_unchanged(path)
            if is_untouched or self._codebase.shared(digest_of, lookup) == old:
                valid[at] = lookup
        return valid

    @cached_property
    def _labels(self) -> dict[FunctionRef | None, str]:
        labels: dict[FunctionRef | None, str] = {None: ""}
        seen: Counter[str] = Counter()
        for function in self._codebase.shared(Program).functions(self._path):
            seen[function.name] += 1
            labels[function] = f"{function.name} {seen[function.name]}"
        return labels


class BaseFileCache:
    """The clean functions of one file in the base commit, which stays the same from push to push."""

    def __init__(self, base: BaseCodebase, path: str, counts: Sequence[int]) -> None:
        self._base = base
        self._key = "base", base.memo.is_on and base.shared(_contents), base.commit, path, counts
        # The first lines of the functions that are not known to be clean. 0 is the top-level code.
        self.open_lines = base.memo.get(self._key, list[int])
        self.is_clean = self.open_lines == []

    def load(self, function: FunctionRef | None) -> None:
        """Loads nothing: the functions that are not among `open_lines` need not be scanned at all."""

    def store(self, results: FileResults) -> None:
        still_open = (function for function, result in results.items() if not result or result.evidence)
        lines = [function.node.lineno if function else 0 for function in still_open]
        if lines != self.open_lines:
            self._base.memo.put(self._key, lines)


def _contents(base: Codebase) -> str:
    """Hashes all sources. The commit alone is no key, as most of the base is read from the working tree."""
    return digest(" ".join(map(base.stamp, base.sources)).encode())
