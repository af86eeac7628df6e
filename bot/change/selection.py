"""From a change, or from the command line, to the tests worth sweeping. None of the project's code runs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from bot.change.arguments import Argument, parse_argument
from bot.change.codebase import BaseCodebase, Codebase, Unreadable
from bot.change.collection import Collection
from bot.change.diff import ChangedFile
from bot.change.folders import basename, parent, steps_between
from bot.change.modules import module_name
from bot.change.narrowing import unaffected_tests
from bot.change.outline import Outline, may_hold_tests, shape
from bot.change.projects import Projects
from bot.change.reach import Reach
from bot.change.target import Selection, Target
from bot.model import Unchecked
from bot.policy import Policy


def select_changed(head: Codebase, base: BaseCodebase, policy: Policy) -> Selection:
    suite = _Suite(head, policy, base)
    python = [file for file in base.change if file.path.endswith(".py") and file.path in head.paths]
    edited = [file for file in python if _code_differs(head, base, file)]
    gone = [path for path in base.restored - head.paths if path.endswith(".py")]
    origins = [*(file.path for file in edited), *gone]
    distances = suite.reaching(origins) | dict.fromkeys(suite.reconfigured(base), 1)

    changed, unchecked = [], []
    for file in edited:
        if not policy.covers(file.path):
            continue
        if not suite.collection.is_test_file(file.path):
            unchecked += suite.unreached(file.path)
        elif why := suite.collection.why_ignored(file.path):
            unchecked.append(Unchecked(what=file.path, why=why))
        elif not suite.may_hold_tests(file.path):
            unchecked += suite.unreached(file.path)
        # Any test of a file may run the changed code that the file imports.
        elif (unaffected := () if file.path in distances else suite.narrow(base, file)) is not None:
            changed.append(Target(file.path, suite.projects.project(file.path), unaffected=unaffected))
    return Selection(suite.nearest_first(changed, distances, origins), tuple(unchecked))


def select_named(head: Codebase, arguments: Sequence[str], cwd: Path, policy: Policy) -> Selection:
    suite = _Suite(head, policy)
    named: dict[str, list[str]] = {}
    sources, unchecked = [], []
    for argument in dict.fromkeys(parse_argument(head, text, cwd) for text in arguments):
        tests, others = suite.sort_out(argument)
        for path in tests:
            named.setdefault(path, []).append(argument.name)
        sources += others
        if argument.is_folder and not tests and not suite.reaching(others):
            why = "pytest collects no test in it, and no test imports from it"
            unchecked.append(Unchecked(what=argument.path or ".", why=why))
        elif not argument.is_folder and not tests:
            not_python = Unchecked(what=argument.path, why="it is not a Python file")
            unchecked += suite.unreached(argument.path) if others else [not_python]
    targets = [
        Target(path, suite.projects.project(path), names=tuple(names) if all(names) else ())
        for path, names in named.items()
    ]
    distances = suite.reaching(sources)
    # A test id does not hold back the rest of a file that a named source reaches.
    targets = [Target(t.path, t.project) if t.path in distances else t for t in targets]
    return Selection(suite.nearest_first(targets, distances, sources), tuple(unchecked))


def named_files(head: Codebase, arguments: Sequence[str], cwd: Path, policy: Policy) -> list[str]:
    """The Python files that the arguments name, folders expanded."""
    parsed = [parse_argument(head, text, cwd) for text in arguments]
    files = (path for a in parsed for path in a.python_files(head) if not a.is_folder or policy.covers(path))
    return list(dict.fromkeys(files))


def describe(head: Codebase, path: str) -> Target:
    """Any test file as a whole-file target."""
    return Target(path, Projects(head).project(path))


def _code_differs(head: Codebase, base: BaseCodebase, file: ChangedFile) -> bool:
    try:
        return file.old_path != file.path or shape(base.tree(file.path)) != shape(head.tree(file.path))
    except (Unreadable, RecursionError):
        return True


class _Suite:
    """The tests of the working tree."""

    def __init__(self, head: Codebase, policy: Policy, base: BaseCodebase | None = None) -> None:
        self._head = head
        self._policy = policy
        self.projects = Projects(head, policy.pytest_args)
        self._old_projects = Projects(base, policy.pytest_args) if base else self.projects
        self.collection = Collection(self.projects)
        self._reach = Reach(self.projects, self.collection, self._old_projects)
        self._runs = cache(self._is_selectable)

    def reaching(self, paths: Iterable[str]) -> dict[str, int]:
        """The test files that load one of these, with the number of steps."""
        return {path: steps for path, steps in self._reach.dependents(paths) if self._runs(path)}

    def reconfigured(self, base: BaseCodebase) -> list[str]:
        """The test files whose pytest settings differ from the base's."""
        if all(file.path.endswith(".py") for file in base.change):
            return []
        old, new = self._old_projects.settings, self.projects.settings
        return [p for p in self.collection.test_files if old(p).options != new(p).options and self._runs(p)]

    def unreached(self, path: str) -> list[Unchecked]:
        """Why no test runs this file, if none does and it has code."""
        if any(self._runs(dependent) for dependent, _ in self._reach.dependents([path])):
            return []
        if self._defines_tests(path):
            why = "its name does not match pytest's `python_files`"
        elif any(self.collection.is_test_file(dependent) for dependent, _ in self._reach.dependents([path])):
            why = "the only tests that import it are left out by the config"
        else:
            why = "no test imports it"
        return [Unchecked(what=path, why=why)]

    def sort_out(self, argument: Argument) -> tuple[list[str], list[str]]:
        """The test files to run for an argument, and the source files whose tests are wanted."""
        path, files = argument.path, argument.python_files(self._head)
        is_test_file = self.collection.is_test_file
        if argument.is_folder:
            covered = [file for file in files if is_test_file(file) and self._policy.covers(file)]
            tests = [file for file in covered if not self.collection.why_ignored(file, path)]
            return tests, [] if any(map(is_test_file, files)) else files
        if argument.name or (is_test_file(path) and self.may_hold_tests(path)):
            return files, []
        # A training script may have a `test` function and also tests of its own elsewhere.
        return files if files and self._defines_tests(path) else [], files

    def may_hold_tests(self, path: str) -> bool:
        try:
            return may_hold_tests(self._head.tree(path), self.projects.settings(path))
        except Unreadable:
            return True

    def narrow(self, base: BaseCodebase, file: ChangedFile) -> tuple[range, ...] | None:
        old_path, settings = file.old_path, self.projects.settings(file.path)
        # In another folder the same tests have other conftests and imports.
        if not old_path or parent(old_path) != parent(file.path) or not settings.names_test_file(old_path):
            return ()
        try:
            old, new = base.tree(old_path), self._head.tree(file.path)
            return unaffected_tests(Outline(old, settings), Outline(new, settings))
        except (Unreadable, RecursionError):
            return ()

    def nearest_first(
        self, first: Sequence[Target], distances: Mapping[str, int], origins: Sequence[str]
    ) -> tuple[Target, ...]:
        """Of two tests equally far, the one named after an origin leads, then the one in a nearer folder."""
        names, folders = set(map(module_name, origins)), set(map(parent, origins))

        @cache
        def folder_steps(folder: str) -> int:
            return min((sum(steps_between(folder, other)) for other in folders), default=0)

        def nearness(path: str) -> tuple[int, bool, int, str]:
            subject = basename(path).removesuffix(".py").removeprefix("test_").removesuffix("_test")
            return distances[path], subject not in names, folder_steps(parent(path)), path

        rest = sorted(distances.keys() - {target.path for target in first}, key=nearness)
        return (*first, *(Target(path, self.projects.project(path), distances[path]) for path in rest))

    def _is_selectable(self, path: str) -> bool:
        is_test_file = path in self.collection.test_files
        return is_test_file and self._policy.covers(path) and not self.collection.why_ignored(path)

    def _defines_tests(self, path: str) -> bool:
        try:
            outline = Outline(self._head.tree(path), self.projects.settings(path))
        except Unreadable:
            return False
        return bool(outline.tests) and basename(path) != "conftest.py"
