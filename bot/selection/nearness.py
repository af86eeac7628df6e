"""Orders the selected test files, those most related to the change first.

Import distance alone is not enough: a package's `__init__.py` puts hundreds of files equally far away.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

from bot.analysis.diff import ChangedFile
from bot.analysis.folders import basename, parent, steps_between
from bot.analysis.modules import module_name

# How many edited names are searched for in every test file.
MAX_NAMES = 8
_OF_DEVICES = (b"mesh", b"shard", b"pmap", b"device_count", b"world_size", b"distributed", b"ddp")
_DEFINITION = re.compile(rb"(?:async def|def|class) (\w+)")


def speaks_of_devices(text: bytes) -> bool:
    return any(word in text for word in _OF_DEVICES)


def edited_names(file: ChangedFile, source: bytes) -> Iterator[bytes]:
    """Yields the name of the top-level function or class in which each hunk ends."""
    numbered = enumerate(source.splitlines(), 1)
    starts = {number: found[1] for number, line in numbered if (found := _DEFINITION.match(line))}
    lines = list(starts)
    for hunk in file.hunks:
        if above := bisect_left(lines, hunk.new.stop):
            yield starts[lines[above - 1]]


def by_nearness(
    distances: Mapping[str, int],
    sources: Mapping[str, bytes],
    origins: Sequence[str],
    names: Collection[bytes],
) -> list[str]:
    """Sorts test files. Those named after a changed module, or that mention one of `names`, come first."""
    modules, folders = set(map(module_name, origins)), set(map(parent, origins))
    # A long name is least likely to turn up by chance.
    sought = sorted(names, key=lambda name: (-len(name), name))[:MAX_NAMES]

    @cache
    def folder_steps(folder: str) -> int:
        return min((sum(steps_between(folder, other)) for other in folders), default=0)

    def nearness(path: str) -> tuple[bool, int, bool, bool, int, str]:
        is_own = basename(path).removesuffix(".py").removeprefix("test_").removesuffix("_test") in modules
        text = sources.get(path, b"")
        is_about, is_plain = is_own or any(each in text for each in sought), not speaks_of_devices(text)
        return not is_about, distances[path], not is_own, is_plain, folder_steps(parent(path)), path

    return sorted(distances, key=nearness)
