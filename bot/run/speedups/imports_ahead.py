"""Guesses what test files will do on import. A wrong guess costs time, and changes no result."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.imports import imports
from bot.analysis.modules import Modules
from bot.analysis.projects import Projects
from bot.probe.frameworks import FRAMEWORKS
from bot.run.speedups.preload import FIRST, PreloadSpec

MAX_FILES = 300
# Frameworks of ranks come first, which is the order in which they are imported.
_SIGNS = {
    module: re.compile(sign, re.MULTILINE)
    for each in sorted(FRAMEWORKS.values(), key=lambda each: not each.uses_ranks)
    for module, sign in each.preloads.items()
}
_ASKS = re.compile(
    rb"(?m)^(?!def )[\w(\[].*(%s)" % b"|".join(each.asks_on_import for each in FRAMEWORKS.values())
)


def asks_count_on_import(codebase: Codebase, path: str) -> bool:
    return bool(_ASKS.search(codebase.read_or_empty(path)))


def guess_imports(codebase: Codebase, paths: Sequence[str]) -> PreloadSpec:
    found: set[str] = set()
    for source in _sources(codebase, paths):
        found.update(
            [module for module, sign in _SIGNS.items() if module not in found and sign.search(source)]
        )
    return PreloadSpec((FIRST, *(module for module in _SIGNS if module in found)))


def _sources(codebase: Codebase, paths: Sequence[str]) -> Iterator[bytes]:
    """Yields the text of the files that these load, nearest first."""
    projects, modules = codebase.shared(Projects), codebase.shared(Modules)
    due = list(dict.fromkeys([*paths, *(each for path in paths for each in projects.conftests(path))]))
    for path in due:
        with suppress(Unreadable):
            yield (source := codebase.read(path))
            if len(due) < MAX_FILES:
                loaded = {modules.resolve(path, *each) for each in imports(source)}
                due += sorted(each for each in loaded if each and each not in due)
