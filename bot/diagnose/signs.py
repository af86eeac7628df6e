"""Reads the code that a test ran, and the change, for signs that another topology would show something."""

import ast
import sys
from collections.abc import Iterable

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import mentions
from bot.diagnose.own_size import uses_mocks
from bot.diagnose.reach import edited_lines, is_edited
from bot.model import Location
from bot.probe.names import counts_devices, is_test_code
from bot.probe.ranks.resizing import is_size_of_group, literal_sizes
from bot.rules.changed_code import changes_a_local_role
from bot.run.results import RunResult
from bot.selection.change import Change

_LISTING = {"glob", "iglob", "rglob", "listdir", "iterdir", "scandir", "ls"}


def own_code(result: RunResult) -> list[Location]:
    """Gives the functions that ran, without those of test code."""
    return [at for at in result.ran if not is_test_code(at.path)]


def names_used(head: Codebase, functions: Iterable[Location]) -> set[str]:
    return mentions(filter(None, map(head.function_at, functions)))


def group_sizes(head: Codebase, paths: Iterable[str], size: int) -> list[str]:
    """Gives the names, such as `tp_size`, under which these files write out that size for a group."""
    names = (name for path in paths for name, _ in literal_sizes(head.tree_or_empty(path), size))
    return [name for name in names if is_size_of_group(name) and name.isidentifier()]


def written_size(head: Codebase, path: str, result: RunResult) -> int:
    """Gives the number of ranks that a test's file writes out, if the code that ran goes by one, or 0."""
    found = next((size for size in (2, 4) if head.shared(_writes_size, path, size)), 0)
    return found if found and any(map(counts_devices, names_used(head, own_code(result)))) else 0


def mocked_size(head: Codebase, test: Location) -> int:
    """Gives the number of ranks that the test defined there writes out, if it uses mocks, or 0."""
    if not (function := head.function_at(test)) or not uses_mocks([function]):
        return 0
    return next((size for size in (2, 4) if literal_sizes(ast.Module([function], []), size)), 0)


def _writes_size(head: Codebase, path: str, size: int) -> bool:
    return bool(literal_sizes(head.tree_or_empty(path), size))


def reads_size_of_host(head: Codebase, results: Iterable[RunResult]) -> bool:
    paths = {at.path for each in results for at in own_code(each)}
    return any(b"LOCAL_WORLD_SIZE" in head.read_or_empty(path) for path in paths)


def sorts_file_names(change: Change, result: RunResult) -> bool:
    """Whether an edited function that ran lists a folder, and sorts."""
    used = (names_used(change.head, [at]) for at in own_code(result) if is_edited(change, at))
    return any(each & _LISTING and each & {"sort", "sorted"} for each in used)


def uses_temporary_folder(change: Change, results: Iterable[RunResult]) -> bool:
    """Whether an edited function that ran does. Each host has its own."""
    edited = {at for each in results for at in own_code(each) if is_edited(change, at)}
    return "gettempdir" in names_used(change.head, edited)


def uses_local_rank(change: Change) -> bool:
    """Whether an edited line gives it a role, as in a file's name, be the function distributed or not."""
    files = ((path, lines) for path, lines in edited_lines(change).items() if path.endswith(".py"))
    return any(
        changes_a_local_role(change.head.tree_or_empty(path), range(sys.maxsize) if lines is None else lines)
        for path, lines in files
        if not is_test_code(path)
    )
