"""The source of code that is running."""

from __future__ import annotations

import ast
import linecache
from functools import lru_cache


@lru_cache(maxsize=32)
def syntax_of(filename: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(filename)))
