"""Selects the tests to run for a change or for command-line arguments, without running any code."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bot.analysis.changes import code_changed
from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.folders import basename
from bot.analysis.pytest_settings import CONFIG_NAMES
from bot.model import Unchecked
from bot.policy import CONFIG_PATHS, Policy
from bot.selection.arguments import parse_argument
from bot.selection.entries import SCRIPT_PREFIX, PytestEntry, ScriptEntry, Selection
from bot.selection.nearness import edited_names
from bot.selection.reach.tests import all_parts, altered_parts
from bot.selection.suite import Suite, unchecked_file


def select_changed(head: Codebase, base: BaseCodebase, policy: Policy, by_function: bool = True) -> Selection:
    """Without `by_function` it is far quicker, and takes every test of a file that loads the change."""
    suite = Suite(head, policy, base)
    python = [file for file in base.diff if file.path.endswith(".py") and file.path in head.paths]
    edited = [file for file in python if code_changed(base, file)]
    others = [
        file.path for file in base.diff if not file.path.endswith(".py") and not _is_only_for_tools(file.path)
    ]
    others += sorted(base.restored - head.paths)
    origins = list(dict.fromkeys([*(file.path for file in edited), *others]))
    reconfigured = suite.reconfigured(base)
    distances = suite.reaching(origins) | dict.fromkeys(reconfigured, 1)

    changed, unchecked = [], []
    for file in edited:
        if not policy.covers(file.path):
            continue
        if not suite.projects.is_test_file(file.path):
            unchecked += suite.unreached(file.path)
        elif why := suite.collection.why_ignored(file.path):
            unchecked.append(unchecked_file(file.path, why))
        elif not suite.may_hold_tests(file.path):
            unchecked += suite.unreached(file.path)
        else:
            project = suite.projects.project(file.path)
            changed.append(PytestEntry(file.path, project, later=suite.unedited(file)))
    code = (file for file in edited if not suite.projects.is_test_file(file.path))
    names = {name for file in code for name in edited_names(file, head.sources.get(file.path, b""))}
    entries = suite.nearest_first(changed, distances, origins, names)
    if by_function:
        # Code that is nested too deeply to follow stays selected by file.
        with suppress(RecursionError):
            parts, unknown = suite.parts_reading(others)
            for file in edited:
                found = altered_parts(base, file, suite.projects.is_test_file(file.path))
                parts[file.path] |= found or set()
                unknown += [file.path] * (found is None)
            new = [file.path for file in edited if not suite.was_test_file(file)]
            whole = {*suite.reaching(unknown), *unknown, *new, *reconfigured}
            entries, unreached = suite.narrowed(entries, parts, whole)
            unchecked += unreached
    is_reconfigured = any(file.path in CONFIG_PATHS for file in base.diff)
    scripts = suite.scripts if is_reconfigured else suite.scripts_reaching(origins)
    return Selection(_with_scripts(entries, scripts), tuple(unchecked))


def select_named(
    head: Codebase, arguments: Sequence[str], cwd: Path, policy: Policy, by_function: bool = True
) -> Selection:
    suite = Suite(head, policy)
    named: dict[str, list[str]] = {}
    sources, unchecked, scripts = [], [], []
    for argument in dict.fromkeys(parse_argument(head, text, cwd) for text in arguments):
        if argument.path.startswith(SCRIPT_PREFIX) and argument.path not in head.paths:
            scripts += (found := [each for each in suite.scripts if each.id == argument.path])
            if not found:
                unchecked.append(Unchecked(what=argument.path, why="the config has no such script", gap=True))
            continue
        if not argument.name:
            scripts += suite.scripts_reaching(argument.python_files(head) or [argument.path])
        # Even those whose program is none of the project's files.
        scripts += suite.scripts if not argument.path else ()
        tests, others = suite.split_argument(argument)
        for path in tests:
            named.setdefault(path, []).append(argument.name)
        sources += others
        if argument.is_folder and not tests and not suite.reaching(others) and not scripts:
            why = "pytest collects no test in it, and no test imports from it"
            unchecked.append(unchecked_file(argument.path or ".", why))
        elif not argument.is_folder and not tests:
            if others:
                unchecked += suite.unreached(argument.path)
            elif suite.reaching([argument.path]) or suite.scripts_reaching([argument.path]):
                sources.append(argument.path)
            else:
                why = "it is not a Python file, and no test names it"
                unchecked.append(unchecked_file(argument.path, why))
    distances = suite.reaching(sources)
    entries = []
    for path, names in named.items():
        whole = "" in names or path in distances
        entries.append(PytestEntry(path, suite.projects.project(path), names=() if whole else tuple(names)))
    selected = suite.nearest_first(entries, distances, sources)
    if by_function:
        with suppress(RecursionError):
            parts, unknown = suite.parts_reading(path for path in sources if not path.endswith(".py"))
            parts |= {path: all_parts(head, path) for path in sources if path.endswith(".py")}
            selected, unreached = suite.narrowed(selected, parts, {*named, *suite.reaching(unknown)})
            unchecked += unreached
    return Selection(_with_scripts(selected, scripts), tuple(unchecked))


def _with_scripts(entries: Sequence[PytestEntry], scripts: Sequence[ScriptEntry]) -> tuple[PytestEntry, ...]:
    """A team has chosen its scripts, so they go before the tests that are only near the change."""
    return tuple(sorted(dict.fromkeys([*entries, *scripts]), key=lambda each: bool(each.distance)))


def named_files(head: Codebase, arguments: Sequence[str], cwd: Path, policy: Policy) -> list[str]:
    parsed = [parse_argument(head, text, cwd) for text in arguments]
    files = (path for a in parsed for path in a.python_files(head) if not a.is_folder or policy.covers(path))
    return list(dict.fromkeys(files))


def _is_only_for_tools(path: str) -> bool:
    """Whether it configures git, CI or packaging. Changes to pytest's settings are compared by themselves."""
    return path.startswith((".git", ".pre-commit")) or basename(path) in CONFIG_NAMES
