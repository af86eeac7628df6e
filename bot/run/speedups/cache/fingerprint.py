"""Records what some results depend on, and works out which of them a later tree invalidates."""

import ast
import json
import os
import posixpath
import re
from collections.abc import Iterable
from functools import cached_property

from bot.analysis.cache import Folder
from bot.analysis.callers import Callers, Start
from bot.analysis.changes import BodyChanges, body_changes
from bot.analysis.parser import parse_runnable
from bot.analysis.syntax import all_statements, scope_statements, span
from bot.model import Frozen, Location
from bot.run.speedups.cache.tree import TOO_LARGE, CheckoutState, stamp
from bot.run.speedups.dependencies import Dependencies

# Native code reads files unseen, so any other file that changes may be an input.
_PROSE = re.compile(
    r"\.(md|rst|txt|adoc|ipynb|svg)$|^(\.github|docs?)/|(^|/)(LICENSE|NOTICE|CODEOWNERS|README)[^/]*$",
    re.IGNORECASE,
)
_ABSOLUTE_PATH = re.compile(rb"""["'](/(?!proc/|sys/|dev/)[^"'\s\0]{1,500})["']""")
_LOADED_UNASKED = ("conftest", "__init__", "sitecustomize")


class Fingerprint(Frozen):
    # The keys, in the cache, of the stamps of all files and of each module's text.
    tree: str
    code: dict[str, str]
    # The test files that shared the processes.
    test_files: frozenset[str]
    ran: frozenset[Start] | None
    # The stamps of the other files that were read, in the project and outside it.
    files: dict[str, str]
    outside: dict[str, str]
    # Of the paths that were only asked about, and of the ignored files and folders that the code names.
    statuses: dict[str, str]
    ignored: dict[str, str]
    folders: frozenset[str]
    packages: frozenset[str]
    starts_processes: bool
    starts_python: bool

    @classmethod
    def of(
        cls,
        used: Dependencies,
        test_files: Iterable[str],
        tree: CheckoutState,
        folder: Folder,
        variables: Iterable[str],
    ) -> "Fingerprint":
        """`variables` are the values of the tests' environment."""
        texts = {path: tree.read(path) for path in used.of("code")}
        unread = {path for path, text in texts.items() if text is None}
        code = [text for text in texts.values() if text is not None]
        # Native code may open these unseen.
        spelled = {os.fsdecode(path) for text in code for path in _ABSOLUTE_PATH.findall(text)}
        given = {each for each in (*spelled, *variables) if each.startswith("/") and os.path.isfile(each)}
        return cls(
            tree=folder.keep(json.dumps(tree.files).encode()),
            code={path: folder.keep(text) for path, text in texts.items() if text is not None},
            test_files=frozenset(test_files),
            ran=frozenset(used.ran) if used.knows_functions else None,
            files={path: tree.stamp(path) for path in used.of("file") | unread},
            outside={path: stamp(path) for path in used.of("outside")},
            statuses={path: tree.status(path) for path in used.of("status") | given},
            ignored=tree.ignored_named_in(code),
            folders=frozenset(used.of("folder")),
            packages=frozenset(used.packages),
            starts_processes=bool(used.of("command")),
            starts_python="python" in used.of("command"),
        )


class Invalidation:
    """How the working tree differs from a fingerprint."""

    def __init__(self, fingerprint: Fingerprint, tree: CheckoutState, folder: Folder) -> None:
        self._fingerprint, self._tree, self._folder = fingerprint, tree, folder

    def spares(self, test_file: str) -> bool:
        """Whether that file would be loaded and collected as it was then."""
        broken = {path for path, edit in self._edits.items() if edit is None}
        unrelated = self._fingerprint.test_files - {test_file}
        is_loaded_alike = broken <= unrelated and not any(map(self._is_named, broken))
        return is_loaded_alike and self._rest_is_unchanged and self._reached is not None

    def affects(self, defined: Location, ran: Iterable[Location]) -> bool:
        # A doctest is in the body of a function that need not have run.
        own = self._edits.get(defined.path)
        if not self._reached and not (own and own.changed):
            return False
        starts = {(place.path, place.line) for place in (defined, *ran)}
        is_test = self._callers.is_test((defined.path, defined.line))
        return not (is_test and starts.isdisjoint(self._reached or ()))

    @property
    def has_moved(self) -> bool:
        return bool(self._edits)

    def moved(self, path: str, line: int) -> int:
        edit = self._edits.get(path)
        return edit.moved(line) if edit else line

    @cached_property
    def _texts(self) -> dict[str, bytes | None]:
        return {path: self._folder.read(key) for path, key in self._fingerprint.code.items()}

    @cached_property
    def _edits(self) -> dict[str, BodyChanges | None]:
        edits = {}
        for path, old in self._texts.items():
            if (new := self._tree.read(path)) is None or new != old:
                before, after = (None if text is None else parse_runnable(text) for text in (old, new))
                edits[path] = body_changes(before, after) if before and after else None
        return edits

    def _has_run(self, start: Start) -> bool:
        return self._fingerprint.ran is None or start in self._fingerprint.ran

    @cached_property
    def _modules(self) -> dict[str, ast.Module | None]:
        return {path: None if text is None else parse_runnable(text) for path, text in self._texts.items()}

    @cached_property
    def _callers(self) -> Callers:
        return Callers({path: module for path, module in self._modules.items() if module}, self._has_run)

    @cached_property
    def _reached(self) -> set[Start] | None:
        changed = [(path, line) for path, edit in self._edits.items() if edit for line in edit.changed]
        if not (changed := list(filter(self._has_run, changed))):
            return set()
        reached = self._callers.leading_to(changed) if all(self._modules.values()) else None
        return None if reached is None or any(map(self._may_run_unnamed, reached)) else reached

    def _may_run_unnamed(self, start: Start) -> bool:
        """Whether a test may depend on a function that it neither names nor was seen to call.

        Libraries call methods, as `model(x)` does `forward`, and another Python runs code from a string. No
        test is credited with a call in another thread or process, on import, or in another test's set-up.
        """
        if self._callers.is_test(start):
            return False
        path, line = start
        module = self._modules[path]
        classes = (
            (each for each in all_statements(module) if isinstance(each, ast.ClassDef)) if module else ()
        )
        methods = (each for owner in classes for each in scope_statements(owner.body))
        return self._fingerprint.starts_python or any(span(each).start == line for each in methods)

    @cached_property
    def _rest_is_unchanged(self) -> bool:
        fingerprint, new = self._fingerprint, self._tree.files
        if any(stamp(path) != was for path, was in fingerprint.outside.items()):
            return False
        if any(self._tree.stamp(path) != was for path, was in fingerprint.files.items()):
            return False
        if any(self._tree.status(path) != was for path, was in fingerprint.statuses.items()):
            return False
        ignored = self._tree.ignored_named_in([text or b"" for text in self._texts.values()])
        if ignored != fingerprint.ignored or TOO_LARGE in ignored.values():
            return False
        if (saved := self._folder.read(fingerprint.tree)) is None:
            return False
        old = json.loads(saved)
        differing = {path for path, _ in old.items() ^ new.items()} - fingerprint.code.keys()
        return not any(
            self._may_matter(path, came_or_went=path not in old or path not in new) for path in differing
        )

    def _may_matter(self, path: str, came_or_went: bool) -> bool:
        """Whether a change to a file that no process was seen to open may still change a result."""
        fingerprint, parts = self._fingerprint, path.removesuffix(".py").split("/")
        if came_or_went and any(
            "/".join(parts[:depth]) in fingerprint.folders for depth in range(len(parts))
        ):
            return True
        if not path.endswith(".py"):
            return not _PROSE.search(path) or self._is_named(path)
        if came_or_went:
            return parts[-1] in (*_LOADED_UNASKED, *fingerprint.packages) or self._is_named(path)
        # Another interpreter may have run it without the probe.
        return fingerprint.starts_processes and self._is_named(path)

    def _is_named(self, path: str) -> bool:
        name = posixpath.basename(path).removesuffix(".py").encode(errors="surrogateescape")
        word = re.compile(rb"\b%s\b" % re.escape(name))
        return any(text is None or word.search(text) for each, text in self._texts.items() if each != path)
