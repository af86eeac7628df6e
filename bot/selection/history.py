"""Remembers which tests ran which functions, so that a later review can run those tests first.

It only orders. A record may be old, and misses what ran in another thread, so no test is left out for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import span
from bot.model import Location
from bot.probe.names import is_test_code
from bot.selection.outline import Key
from bot.selection.reach.parts import parts_in

TESTS_PER_FUNCTION = 3


class SeenTest(NamedTuple):
    """These sort with the most telling first: on several devices, and then quick."""

    is_on_one_device: bool
    seconds: float
    # Without its parameters.
    id: str


# By file and by the name of a part.
_Map = dict[str, dict[str, list[SeenTest]]]


def remember(head: Codebase, seen: Mapping[SeenTest, Iterable[Location]]) -> None:
    """Replaces what is known of these tests with the functions that they have run now."""
    if not seen:
        return
    found: dict[tuple[str, str], set[SeenTest]] = defaultdict(set)
    renewed, names = {each.id for each in seen}, cache(lambda path: names_by_line(head, path))
    for path, parts in _read(head).items():
        for name, tests in parts.items() if path in head.paths else ():
            found[path, name].update(each for each in tests if each.id not in renewed)
    for test, places in seen.items():
        for at in (each for each in places if not is_test_code(each.path)):
            found[at.path, names(at.path).get(at.line, "")].add(test)
    kept: _Map = defaultdict(dict)
    for (path, name), known in found.items():
        if name and known:
            kept[path][name] = sorted(known)[:TESTS_PER_FUNCTION]
    head.memo.put(("tests that ran", head.top_folders), kept)


def known_to_run(head: Codebase, changed: Mapping[str, Collection[str]]) -> list[tuple[str, Key]]:
    known = _read(head)
    tests = (each for path in changed for name in changed[path] for each in known.get(path, {}).get(name, ()))
    return [(path, tuple(key)) for path, *key in (each.id.split("::") for each in tests)]


def names_by_line(head: Codebase, path: str) -> dict[int, str]:
    parts = parts_in(head, path).items()
    # A class comes before its methods.
    return {line: name for name, part in parts for node in part.definitions for line in span(node)}


def _read(head: Codebase) -> _Map:
    return head.memo.get(("tests that ran", head.top_folders), _Map) or {}
