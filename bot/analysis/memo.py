"""Keeps results of static analysis between checks, as JSON. A key must hold all that a result depends on."""

import json
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from bot.analysis.cache import Folder, digest

_MAX_BYTES = 64 * 2**20
_T = TypeVar("_T")
# Anything whose `repr` is the same in every process.
Key = tuple[object, ...]
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Memo:
    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        """`env` says where the user's cache is. Without it, nothing is kept."""
        self._folder = None if env is None else Folder.of_user(env, _MAX_BYTES, "code")
        self._has_grown = False

    @property
    def is_on(self) -> bool:
        return self._folder is not None

    def get(self, key: Key, shape: type[_T]) -> _T | None:
        data = self._folder.read(repr((_version(), key))) if self._folder else None
        try:
            return _adapter(shape).validate_json(data) if data else None
        except ValidationError:
            return None

    def put(self, key: Key, value: object) -> None:
        if self._folder:
            self._folder.write(repr((_version(), key)), json.dumps(value, separators=(",", ":")).encode())
            self._has_grown = True

    def whether(self, key: Key, decide: Callable[[], bool]) -> bool:
        if (answer := self.get(key, bool)) is None:
            self.put(key, answer := decide())
        return answer

    def prune(self) -> None:
        if self._folder and self._has_grown:
            self._folder.prune()


@cache
def _version() -> str:
    """Hashes Python's version and the analysis code, so that a change to either starts an empty cache."""
    folders = (Path(__file__).parents[1] / name for name in ("analysis", "selection", "rules"))
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return digest(b"\0".join([sys.version.encode(), *map(Path.read_bytes, files)]))
