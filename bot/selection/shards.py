"""Splits a selection among machines, each of which works out the same split by itself."""

from dataclasses import replace

from bot.analysis.cache import digest
from bot.analysis.codebase import Codebase
from bot.model import Shard
from bot.selection.entries import PytestEntry, ScriptEntry, Selection

# A script starts ranks on many topologies, and so weighs as much as a long test file.
_LINES_FOR_A_SCRIPT = 1000


def share_of(selection: Selection, head: Codebase, shard: Shard) -> Selection:
    """Gives each entry, longest first, to the shard with the least so far. Times differ between machines."""

    def lines(entry: PytestEntry) -> int:
        if isinstance(entry, ScriptEntry):
            return _LINES_FOR_A_SCRIPT
        return 1 + head.read_or_empty(entry.path).count(b"\n") - sum(map(len, entry.unaffected))

    loads, own = [0] * shard.total, set()
    for entry in sorted(selection.entries, key=lambda each: (-lines(each), each.id)):
        lightest = loads.index(min(loads))
        loads[lightest] += max(1, lines(entry))
        own.update([entry.id] * (lightest + 1 == shard.index))
    return replace(selection, entries=tuple(each for each in selection.entries if each.id in own))


def digest_of(selection: Selection) -> str:
    entries = sorted((each.id, each.names, [*map(repr, each.unaffected)]) for each in selection.entries)
    return digest(ascii(entries).encode())[:16]
