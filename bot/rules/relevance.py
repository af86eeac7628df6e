"""Lets the rules skip the files that have nothing to do with devices or ranks."""

import ast
from functools import lru_cache

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import spelling
from bot.probe.names import is_test_code, words
from bot.rules.flow import Program
from bot.rules.vocabulary import is_count_name

_SUBJECTS = {
    "devices", "gpus", "mesh", "rank", "ranks", "shard", "shards", "psum", "replicas", "workers", "dist",
    "distributed", "accelerator", "fabric", "multihost", "parallel",
}  # fmt: skip
# How many imports away a count may be named.
_REACH = 2


def is_relevant(codebase: Codebase, path: str) -> bool:
    # A test also gets values from fixtures, which it does not import.
    return is_test_code(path) or any(codebase.shared(_is_near, path, reach) for reach in range(_REACH + 1))


def sources_outside_tests(codebase: Codebase) -> list[bytes]:
    return [source for path, source in codebase.sources.items() if not is_test_code(path)]


def _is_near(codebase: Codebase, path: str, reach: int) -> bool:
    """Whether a file that is exactly `reach` imports away speaks of devices or ranks."""
    if reach:
        imported = codebase.shared(Program).imported_files(path)
        return any(codebase.shared(_is_near, file, reach - 1) for file in imported)
    names = map(spelling, ast.walk(codebase.tree_or_empty(path)))
    return any(map(_is_subject, filter(str.isidentifier, names)))


@lru_cache(maxsize=2**16)
def _is_subject(name: str) -> bool:
    return is_count_name(name) or not _SUBJECTS.isdisjoint(words(name))
