"""Lets the rules skip the files that have nothing to do with devices or ranks."""

import ast
from contextlib import suppress
from functools import cache, lru_cache

from bot.analysis.codebase import Codebase, Unreadable
from bot.probe.names import is_test_code, words
from bot.rules.flow import Program
from bot.rules.vocabulary import is_count_name

_SUBJECTS = frozenset(
    {
        "devices", "gpus", "mesh", "rank", "ranks", "shard", "shards", "psum", "replicas", "workers", "dist",
        "distributed", "accelerator", "fabric",
    }
)  # fmt: skip
# How many imports away a count may be named.
_REACH = 2


class Relevance:
    def __init__(self, codebase: Codebase) -> None:
        self._program = codebase.shared(Program)
        self._is_near = cache(self._find)

    def holds_for(self, path: str) -> bool:
        # A test also gets values from fixtures, which it does not import.
        return is_test_code(path) or any(self._is_near(path, reach) for reach in range(_REACH + 1))

    def _find(self, path: str, reach: int) -> bool:
        with suppress(Unreadable):
            if reach:
                return any(self._is_near(file, reach - 1) for file in self._program.imported_files(path))
            return any(map(_is_subject, map(_spelling, ast.walk(self._program.codebase.tree(path)))))
        return False


@lru_cache(maxsize=2**16)
def _is_subject(name: str) -> bool:
    return is_count_name(name) or not _SUBJECTS.isdisjoint(words(name))


def _spelling(node: ast.AST) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)) if (
            name.isidentifier()
        ):
            return name
    return ""
