"""Parses the source of running code, with the project's own Python."""

import ast
import bisect
import linecache
import os
import threading
from functools import lru_cache

# Python 3.11 raises SystemError if two threads parse at once, as those of JAX's callbacks would.
_parsing = threading.RLock()
os.register_at_fork(
    before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release
)


@lru_cache(maxsize=32)
def syntax_of(filename: str) -> ast.Module:
    with _parsing:
        return ast.parse("".join(linecache.getlines(filename)))


def around_line(filename: str, line: int) -> ast.Module:
    """Gives only the top-level statements at that line, as a file may hold thousands of tests."""
    body = syntax_of(filename).body
    first = bisect.bisect_left(body, line, key=lambda statement: statement.end_lineno or 0)
    last = bisect.bisect_right(body, line, key=lambda statement: statement.lineno)
    # A decorator comes before the line of its `def`.
    return ast.Module(body=body[first : max(last, first + 1)], type_ignores=[])
