"""The test files of the working tree, and what each of them loads."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache

from bot.analysis.codebase import BaseCodebase, Codebase, Unreadable
from bot.analysis.diff import ChangedFile
from bot.analysis.folders import basename
from bot.analysis.parser import collecting_seldom
from bot.analysis.projects import Projects
from bot.analysis.syntax import span
from bot.model import Unchecked
from bot.policy import Policy
from bot.probe.names import is_test_code
from bot.selection.arguments import Argument
from bot.selection.collection import Collection
from bot.selection.dependents import ImportGraph
from bot.selection.entries import PytestEntry, ScriptEntry
from bot.selection.history import known_to_run
from bot.selection.mentions import Mentions, naming
from bot.selection.nearness import by_nearness
from bot.selection.outline import Key, Outline, may_hold_tests, unedited_tests
from bot.selection.reach.tests import Changed, Reach, parts_naming, runs_on_import
from bot.selection.scripts import as_script, files_given, script_entries

_MAY_JOIN = re.compile(rb"init_(process_group|distributed|device_mesh)")


def unchecked_file(path: str, why: str) -> Unchecked:
    # A file's name need not be UTF-8, but the report must be.
    what, why = (os.fsencode(text).decode(errors="backslashreplace") for text in (path, why))
    return Unchecked(what=what, why=why)


class Suite:
    def __init__(self, head: Codebase, policy: Policy, base: BaseCodebase | None = None) -> None:
        self._head, self._base = head, base
        self._policy = policy
        self.projects = head.shared(Projects, *policy.pytest_args)
        self._old_projects = (base or head).shared(Projects, *policy.pytest_args)
        self.collection = Collection(self.projects)
        self._graph = ImportGraph(self.projects, self._old_projects)
        self._is_selected = cache(self._is_selectable)
        self.scripts = script_entries(head, policy.scripts)
        self.as_script = cache(self._as_script)

    def scripts_reaching(self, paths: Sequence[str]) -> list[ScriptEntry]:
        """The configured scripts that load or read one of these. A library's program may use any code."""
        if not self.scripts:
            return []
        used, has_code = {*paths, *dict(self._graph.dependents(paths))}, any(p.endswith(".py") for p in paths)
        return [
            each
            for each in self.scripts
            if (has_code and not each.main) or not used.isdisjoint(files_given(self._head, each))
        ]

    def reaching(self, paths: Iterable[str]) -> dict[str, int]:
        """The test files that load one of these, with the number of steps."""
        return {path: steps for path, steps in self._graph.dependents(paths) if self._is_selected(path)}

    def reconfigured(self, base: BaseCodebase) -> list[str]:
        """The test files whose pytest settings the change has altered."""
        if all(file.path.endswith(".py") for file in base.diff):
            return []
        old, new = self._old_projects.settings, self.projects.settings
        differing = (path for path in self.projects.test_files if old(path).options != new(path).options)
        return [*filter(self._is_selected, differing)]

    def unreached(self, path: str) -> list[Unchecked]:
        """Reports a file as unchecked, with the reason, if no selected test loads it."""
        is_loaded = any(self._is_selected(dependent) for dependent, _ in self._graph.dependents([path]))
        if is_loaded or self.scripts_reaching([path]):
            return []
        if self._defines_tests(path):
            why = "its name does not match pytest's `python_files`"
        elif any(self.projects.is_test_file(dependent) for dependent, _ in self._graph.dependents([path])):
            why = "the only tests that import it are left out by the config"
        else:
            why = "no test imports it"
        return [unchecked_file(path, why)]

    def split_argument(self, argument: Argument) -> tuple[list[str], list[str]]:
        """Splits an argument into the test files to run and the source files whose tests are wanted."""
        path, files = argument.path, argument.python_files(self._head)
        is_test_file = self.projects.is_test_file
        if argument.is_folder:
            covered = [file for file in files if is_test_file(file) and self._policy.covers(file)]
            tests = [file for file in covered if not self.collection.why_ignored(file, path)]
            return tests, [] if any(map(is_test_file, files)) else files
        if argument.name or (is_test_file(path) and self.may_hold_tests(path)):
            return files, []
        # A training script may have a `test` function and also tests of its own elsewhere.
        return files if files and self._defines_tests(path) else [], files

    def may_hold_tests(self, path: str) -> bool:
        if self.as_script(path):
            return True
        head, settings = self._head, self.projects.settings(path)
        key = "holds tests", head.stamp(path), settings
        try:
            return head.memo.whether(key, lambda: may_hold_tests(head.tree(path), settings))
        except Unreadable:
            return True

    def was_test_file(self, file: ChangedFile) -> bool:
        return bool(file.old_path and self.projects.settings(file.path).names_test_file(file.old_path))

    def unedited(self, file: ChangedFile) -> tuple[range, ...]:
        return unedited_tests(self._outline(file.path), [hunk.new for hunk in file.hunks])

    def parts_reading(self, paths: Iterable[str]) -> tuple[dict[str, set[str]], list[str]]:
        """Finds the parts that name these files, even through configs; and the files used in other ways."""
        found: dict[str, set[str]] = defaultdict(set)
        pending, others = list(paths), []
        for path in pending:
            users = set(self._head.shared(Mentions).of_data(path)) if not path.endswith(".py") else set()
            if users != self._graph.loaders(path):
                others.append(path)
                continue
            for user in users:
                if not user.endswith(".py"):
                    pending += [user] * (user not in pending)
                elif self._head.tree_or_empty(user).body:
                    found[user] |= parts_naming(self._head, user, naming(path))
                else:
                    others.append(path)
        return found, others

    @collecting_seldom()
    def narrowed(
        self, entries: Sequence[PytestEntry], changed: Changed, whole: Set[str]
    ) -> tuple[tuple[PytestEntry, ...], list[Unchecked]]:
        """Leaves out the tests that cannot reach a changed part. Also lists the files that none reaches."""
        due = [each for each in entries if each.path not in whole and not isinstance(each, ScriptEntry)]
        if not due:
            return self._with_first(entries, known_to_run(self._head, changed)), []
        reach = Reach(self.projects, due, changed, lambda path: self.reaching([path]), self._base)
        kept = {each.path: each for each in entries} | {each.path: reach.narrowed(each) for each in due}
        unreached = []
        for path in (each for each in changed if changed[each] and not reach.is_reached(each)):
            loading = {path, *self.reaching([path])}
            loaders = [each for each in entries if each.path in loading]
            if not loaders:
                continue
            is_loaded = any(kept[each.path] for each in loaders)
            is_reviewed = self._policy.covers(path) and not is_test_code(path)
            if not is_loaded and runs_on_import(self._head, path, changed[path]):
                kept[loaders[0].path] = loaders[0]
            elif {*loaders} <= {*due} and is_reviewed and not self.scripts_reaching([path]):
                unreached.append(unchecked_file(path, "tests import it, but none calls the code in question"))
        first = known_to_run(self._head, changed) or reach.nearest()
        return self._with_first([*filter(None, kept.values())], first), unreached

    def _with_first(
        self, entries: Sequence[PytestEntry], first: Sequence[tuple[str, Key]]
    ) -> tuple[PytestEntry, ...]:
        """In the files of these tests, marks the others as able to wait. Edited tests stay first."""

        def marked(entry: PytestEntry) -> PytestEntry:
            tests = self._outline(entry.path).tests.items()
            others = [span(node) for key, nodes in tests if (entry.path, key) not in first for node in nodes]
            return replace(entry, later=tuple(each for each in others if each in (entry.later or others)))

        return tuple(marked(each) if each.path in dict(first) else each for each in entries)

    def nearest_first(
        self,
        first: Sequence[PytestEntry],
        distances: Mapping[str, int],
        origins: Sequence[str],
        names: Set[bytes] = frozenset(),
    ) -> tuple[PytestEntry, ...]:
        taken = {entry.path for entry in first}
        others = {path: steps for path, steps in distances.items() if path not in taken}
        ordered = by_nearness(others, self._head.sources, origins, names)
        rest = (PytestEntry(path, self.projects.project(path), distances[path]) for path in ordered)
        return tuple(
            replace(script, distance=each.distance) if (script := self.as_script(each.path)) else each
            for each in (*first, *rest)
        )

    def _as_script(self, path: str) -> ScriptEntry | None:
        # Most test files are spared the parsing.
        if not _MAY_JOIN.search(self._head.read_or_empty(path)):
            return None
        return as_script(self._head, path, self.projects.project(path), bool(self._outline(path).tests))

    def _is_selectable(self, path: str) -> bool:
        is_test_file = path in self.projects.test_files
        return is_test_file and self._policy.covers(path) and not self.collection.why_ignored(path)

    def _defines_tests(self, path: str) -> bool:
        return bool(self._outline(path).tests) and basename(path) != "conftest.py"

    def _outline(self, path: str) -> Outline:
        return Outline(self._head.tree_or_empty(path), self.projects.settings(path))
