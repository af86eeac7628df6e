"""What to import once, ahead of all counts. A wrong guess costs time, and changes no result."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.imports import imports
from bot.analysis.modules import Modules
from bot.analysis.projects import Projects
from bot.run.warmth import FIRST, Warmth

MAX_FILES = 300
_SIGNS = {
    "torch": re.compile(rb"^\s*(import|from) torch\b|torchrun", re.MULTILINE),
    # Loaded on first use, which would be in every rank, and as slow as PyTorch itself.
    "torch._dynamo": re.compile(
        rb"DistributedDataParallel|torch\.optim|import optim|torch\.compile|torch\.testing\._internal"
        rb"|torch\.distributed\.(fsdp|_?tensor|checkpoint)"
        rb"|^\s*(import|from) (accelerate|lightning|deepspeed)\b",
        re.MULTILINE,
    ),
    "jax": re.compile(rb"^(import|from) (jax|flax|optax)\b", re.MULTILINE),
}


class Guesser:
    def __init__(self, codebase: Codebase) -> None:
        self._codebase, self._projects = codebase, codebase.shared(Projects)
        self._modules = codebase.shared(Modules)

    def guess(self, paths: Sequence[str]) -> Warmth:
        found: set[str] = set()
        for source in self._sources(paths):
            found.update(
                module for module, sign in _SIGNS.items() if module not in found and sign.search(source)
            )
        return Warmth((FIRST, *(module for module in _SIGNS if module in found)))

    def _sources(self, paths: Sequence[str]) -> Iterator[bytes]:
        """Of the files that these load, nearest first."""
        due = list(
            dict.fromkeys([*paths, *(each for path in paths for each in self._projects.conftests(path))])
        )
        for path in due:
            with suppress(Unreadable):
                yield (source := self._codebase.read(path))
                if len(due) < MAX_FILES:
                    loaded = {self._modules.resolve(path, *each) for each in imports(source)}
                    due += sorted(each for each in loaded if each and each not in due)
