"""Cuts a change into the parts that can be taken back one by one."""

import ast
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import product

from bot.analysis.changes import code_changed
from bot.analysis.codebase import BaseCodebase, Codebase, EditedCodebase, Unreadable
from bot.analysis.diff import LINK, SUBMODULE, ChangedFile, hunks_of
from bot.analysis.patch import HunkRange, lines_of
from bot.analysis.syntax import def_around, span, undefined_names
from bot.fixes.edit import EditStep
from bot.fixes.project import ProjectFiles
from bot.fixes.protected import is_demand
from bot.fixes.source import Splice
from bot.model import Location, listed
from bot.probe.names import is_count, is_test_code, words

# A longer hunk is not cut into lines. A change of more files is taken back by whole files at first.
MAX_LINES = 20
MAX_FILES = 50
_ALIKE = 0.6
_OF_DEVICES = {"rank", "shard", "sharding", "mesh", "device", "devices", "reduce", "gather", "psum", "pmean"}


@dataclass(frozen=True)
class ChangePart:
    """Some lines of a file; or with no `hunk` all that changed in it, which may be a link or a submodule."""

    file: ChangedFile
    hunk: HunkRange | None = None

    def holds(self, place: Location) -> bool:
        return place.path == self.file.path and (not self.hunk or place.line in self.lines)

    @property
    def lines(self) -> range:
        """Its lines in the changed file. For a deletion, those on both sides of the gap."""
        new = self.hunk.new if self.hunk else range(1, 2)
        return new or range(max(new.start - 1, 1), new.start + 1)

    @property
    def is_of_a_test(self) -> bool:
        return self.file.path.endswith(".py") and is_test_code(self.file.path)

    @property
    def is_addition(self) -> bool:
        return not self.hunk.old if self.hunk else self.file.old_path is None


class ChangeParts:
    def __init__(self, base: BaseCodebase, project: ProjectFiles) -> None:
        self._base, self._project = base, project

    @cached_property
    def largest(self) -> list[ChangePart]:
        base = self._base
        edited = (each for each in base.diff if not each.hunks or code_changed(base, each))
        files = list(map(ChangePart, edited))
        return files if len(files) > MAX_FILES else [part for each in files for part in self.smaller(each)]

    def smaller(self, part: ChangePart) -> list[ChangePart]:
        """Cuts a file into hunks, and a hunk into lines. What cannot be cut is given back."""
        file, base = part.file, self._base
        if not part.hunk:
            if file.old_path != file.path or {file.old_mode, file.mode} & {LINK, SUBMODULE}:
                return [part]
            is_text = self._project.source(file.path).content and self._old_text(file) is not None
            hunks = hunks_of(base.root, base.commit, file) if is_text else ()
            return [ChangePart(file, each) for each in hunks] or [part]
        if max(map(len, part.hunk)) > MAX_LINES:
            return [part]
        old, new = lines_of(base.read(file.path)), lines_of(base.head.read(file.path))
        return [ChangePart(file, each) for each in _by_line(part.hunk, old, new)]

    def tree_without(self, parts: Collection[ChangePart]) -> Codebase | None:
        """Gives the working tree with these parts taken back, or None if they cannot go without others."""
        head, whole = self._base.head, [each.file for each in parts if not each.hunk]
        edited = EditedCodebase(head, self._project.edited(self._splices(parts)))
        if any(self._is_broken(edited, path) for path in edited.edited if path.endswith(".py")):
            return None
        return BaseCodebase(edited, self._base.commit, whole) if whole else edited

    def reversal(self, parts: Collection[ChangePart], place: Location) -> EditStep | None:
        """Gives None unless a diff of text can take them back."""
        if not all(each.hunk for each in parts):
            return None
        splices, source = self._splices(parts), self._project.source
        is_one_line = [max(map(len, each.hunk or ())) for each in parts] == [1]
        summary = f"take back {'the change to this line' if is_one_line else 'these lines of the change'}"
        if not any(each.holds(place) for each in parts):
            summary = (
                f"take back the change to {listed([Location(each.path, each.line) for each in splices])}"
            )
        at_import = not all(def_around(source(each.path).tree, each.line) for each in splices)
        return EditStep(place, tuple(splices), summary, at_import=at_import)

    def has_assertion(self, part: ChangePart) -> bool:
        """Whether it changes what a test demands."""
        nodes = ast.walk(self._project.source(part.file.path).tree)
        tests = (each for each in nodes if isinstance(each, ast.stmt | ast.Call) and is_demand(each))
        return any(line in part.lines for each in tests for line in span(each))

    def alters_use_of_devices(self, part: ChangePart) -> bool:
        """Whether a name that speaks of devices enters or leaves its lines."""
        if not part.hunk:
            return False
        old, new = _lines(self._old_text(part.file) or ""), _lines(self._project.source(part.file.path).text)
        sides = (
            old[part.hunk.old.start - 1 : part.hunk.old.stop - 1],
            new[part.hunk.new.start - 1 : part.hunk.new.stop - 1],
        )
        before, after = (device_names("".join(each)) for each in sides)
        return before != after

    def _is_broken(self, edited: Codebase, path: str) -> bool:
        """The tests may well pass although a branch that they do not run has lost a name."""
        if edited.has_syntax_error(path):
            return not self._base.head.has_syntax_error(path)
        # A test that has lost one fails when it is run to verify the fix.
        if is_test_code(path):
            return False
        old, new = (each.shared(_undefined, path) for each in (self._base, self._base.head))
        return bool(_undefined(edited, path) - old - new)

    def _old_text(self, file: ChangedFile) -> str | None:
        source = self._project.source(file.path)
        try:
            text = self._base.read(file.path).decode(source.encoding)
        except (Unreadable, UnicodeError):
            return None
        # Git may store LF, and check out CRLF.
        is_converted = "\r" not in text and source.text.count("\r\n") == source.text.count("\n") > 0
        return text.replace("\n", "\r\n") if is_converted else text

    def _splices(self, parts: Collection[ChangePart]) -> list[Splice]:
        """Joins parts that touch, as two splices at one offset would have no order."""
        found: list[Splice] = []
        hunks = ((each.file, each.hunk) for each in parts if each.hunk)
        for file, hunk in sorted(hunks, key=lambda at: (at[0].path, at[1].new.start, at[1].old.start)):
            old, new = _lines(self._old_text(file) or ""), _lines(self._project.source(file.path).text)
            start, end = (sum(map(len, new[: at - 1])) for at in (hunk.new.start, hunk.new.stop))
            text, line = "".join(old[hunk.old.start - 1 : hunk.old.stop - 1]), min(hunk.new.start, len(new))
            if found and (found[-1].path, found[-1].end) == (file.path, start):
                last = found.pop()
                start, text, line = last.start, last.text + text, last.line
            found.append(Splice(file.path, start, end, text, line))
        return found


def device_names(code: str) -> set[str]:
    return {each for each in re.findall(r"\w+", code) if is_count(each) or _OF_DEVICES & {*words(each)}}


def _undefined(codebase: Codebase, path: str) -> set[str]:
    return undefined_names(codebase.tree_or_empty(path))


def _lines(text: str) -> list[str]:
    """Splits as git does."""
    return io.StringIO(text, newline="\n").readlines()


def _by_line(hunk: HunkRange, old: list[bytes], new: list[bytes]) -> Iterator[HunkRange]:
    """Pairs each new line with the old one that it resembles. Other new lines stand alone."""
    if not hunk.old or not hunk.new:
        added = [HunkRange(hunk.old, range(at, at + 1)) for at in hunk.new]
        yield from added or ([hunk] if hunk.old else [])
        return
    pairs = product(hunk.old, hunk.new)
    ratio, was, now = max(
        (SequenceMatcher(a=old[i - 1][:200], b=new[j - 1][:200]).ratio(), i, j) for i, j in pairs
    )
    if ratio < _ALIKE:
        yield hunk
        return
    yield from _by_line(HunkRange(range(hunk.old.start, was), range(hunk.new.start, now)), old, new)
    yield HunkRange(range(was, was + 1), range(now, now + 1))
    yield from _by_line(HunkRange(range(was + 1, hunk.old.stop), range(now + 1, hunk.new.stop)), old, new)
