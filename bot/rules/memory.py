"""The functions in which an earlier check found nothing. A lead is never kept: it is found again."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from bot.analysis.cache import digest
from bot.analysis.codebase import BaseCodebase, Codebase
from bot.rules.edits import bindings
from bot.rules.flow.program import Program
from bot.rules.flow.symbols import Module, Question
from bot.rules.flow.terms import Function
from bot.rules.outcome import FileOutcomes, Outcome


class _Kept(NamedTuple):
    # Whether `clear` has every function of the file, and its own code.
    is_whole: bool
    # Of the file, and of those in which names were looked up.
    stamps: dict[str, str]
    # A name in a file, or with its dots a module that the file imports; then what that was.
    answers: list[tuple[str, str, int | None, str]]
    # By label: the number of terms, and positions in `answers`.
    clear: dict[str, tuple[int, list[int]]]


class _Answers:
    def __init__(self, codebase: Codebase) -> None:
        self._codebase = codebase
        self._bindings = cache(lambda path: bindings(codebase, path) if path in codebase.paths else {})
        self.to = cache(self._find)

    def _find(self, question: Question) -> str:
        if isinstance(question, Module):
            return self._codebase.shared(Program).symbols.file(question) or ""
        path, name = question
        found = self._bindings(path).get(name)
        return digest(repr(found).encode())[:32] if found else ""


class Memory:
    """Of a file in the working tree. A function stays clear while all that it looked up has the same text."""

    def __init__(self, codebase: Codebase, path: str, counts: Sequence[int]) -> None:
        self._codebase, self._path, self._key = codebase, path, ("rules", path, counts)
        self._is_on = codebase.memo.is_on and path in codebase.paths
        kept = codebase.memo.get(self._key, _Kept) if self._is_on else None
        self._kept = kept or _Kept(False, {}, [], {})
        self._answers = codebase.shared(_Answers)

    @property
    def is_clear(self) -> bool:
        """Of the whole file, which then need not be parsed."""
        is_whole = self._kept.is_whole and self._is_unchanged(self._path)
        return is_whole and len(self._holding) == len(self._kept.answers)

    def recall(self, function: Function | None) -> Outcome | None:
        kept = self._kept.clear.get(self._labels[function]) if self._kept.clear else None
        if not kept or not (function or self._is_unchanged(self._path)):
            return None
        terms, positions = kept
        if not all(map(self._holding.__contains__, positions)):
            return None
        return Outcome([], [{self._holding[at] for at in positions}], terms)

    def keep(self, outcomes: FileOutcomes) -> None:
        if not self._is_on or not outcomes:
            return
        positions: dict[Question, int] = {}
        clear = {}
        for function, outcome in outcomes.items():
            if outcome and not outcome.found and outcome.asked is not None:
                asked = sorted(self._own_text(function).union(*outcome.asked))
                places = [positions.setdefault(question, len(positions)) for question in asked]
                clear[self._labels[function]] = outcome.terms, places
        # To answer again would parse files that have not changed.
        known = {question: self._kept.answers[at] for at, question in self._holding.items()}
        answers = [known.get(question) or self._answered(question) for question in positions]
        paths = {self._path, *(path for path, _, level, _ in answers if level is None)}
        stamps = {path: self._codebase.stamp(path) for path in paths}
        if (kept := _Kept(len(clear) == len(outcomes), stamps, answers, clear)) != self._kept:
            self._codebase.memo.put(self._key, kept)

    def _answered(self, question: Question) -> tuple[str, str, int | None, str]:
        level = question.level if isinstance(question, Module) else None
        return question[0], question[1], level, self._answers.to(question)

    def _own_text(self, function: Function | None) -> set[Question]:
        if function is None:
            return set()
        owner = self._codebase.shared(Program).functions(self._path)[function]
        return {(self._path, function.name), (self._path, owner.node.name if owner else function.name)}

    def _is_unchanged(self, path: str) -> bool:
        return self._kept.stamps.get(path) == self._codebase.stamp(path)

    @cached_property
    def _holding(self) -> dict[int, Question]:
        """The questions that have the same answer now, by position."""
        holding = {}
        for at, (path, name, level, answer) in enumerate(self._kept.answers):
            question: Question = (path, name) if level is None else Module(path, name, level)
            if (level is None and self._is_unchanged(path)) or self._answers.to(question) == answer:
                holding[at] = question
        return holding

    @cached_property
    def _labels(self) -> dict[Function | None, str]:
        """They stay the same when lines move."""
        labels: dict[Function | None, str] = {None: ""}
        seen: Counter[str] = Counter()
        for function in self._codebase.shared(Program).functions(self._path):
            seen[function.name] += 1
            labels[function] = f"{function.name} {seen[function.name]}"
        return labels


class BaseMemory:
    """Of a file in the base commit, where nothing changes from push to push."""

    def __init__(self, base: BaseCodebase, path: str, counts: Sequence[int]) -> None:
        self._base = base
        self._key = "base", base.memo.is_on and base.shared(_contents), base.commit, path, counts
        # The first lines of the functions that are not known to be clear; 0 for the module's own code.
        self.open_lines = base.memo.get(self._key, list[int])

    def keep(self, outcomes: FileOutcomes) -> None:
        still_open = (function for function, outcome in outcomes.items() if not outcome or outcome.found)
        lines = [function.node.lineno if function else 0 for function in still_open]
        if lines != self.open_lines:
            self._base.memo.put(self._key, lines)


def _contents(base: Codebase) -> str:
    """The commit is not key enough: most of the base is read from the working tree."""
    return digest(" ".join(map(base.stamp, base.sources)).encode())
