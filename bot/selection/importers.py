"""An index from a module's name to the files that import it. Only new file contents are scanned."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bot.analysis.codebase import Codebase
from bot.analysis.imports import Import, import_texts, loaded_by

# Writing the index costs more than scanning a few files again.
_MAX_SHARE_UNSEEN = 0.1


class _Index(NamedTuple):
    # The hashes of the files' contents.
    stamps: list[str]
    # For the last part of a module's name: the whole name, its leading dots, and indexes into `stamps`.
    imports: dict[str, list[tuple[str, int, list[int]]]]


class Importers:
    def __init__(self, codebase: Codebase) -> None:
        self._files: dict[str, list[str]] = defaultdict(list)
        for path in codebase.sources:
            self._files[codebase.stamp(path)].append(path)
        key = "imports", codebase.top_folders
        kept = codebase.memo.get(key, _Index) or _Index([], {})
        unseen = [*self._files.keys() - kept.stamps]
        if len(unseen) <= _MAX_SHARE_UNSEEN * len(self._files):
            indexes = [kept, self._scan(codebase, unseen)]
        else:
            indexes = [self._scan(codebase, [*self._files])]
            codebase.memo.put(key, indexes[0])
        self._indexes = [
            (index.imports, {at: self._files.get(stamp, ()) for at, stamp in enumerate(index.stamps)})
            for index in indexes
        ]

    def of(self, name: str) -> Iterator[tuple[str, Import]]:
        for imports, files in self._indexes:
            for whole, level, positions in imports.get(name, ()):
                imported = Import(whole, level)
                yield from ((path, imported) for at in positions for path in files.get(at, ()))

    def _scan(self, codebase: Codebase, stamps: Sequence[str]) -> _Index:
        by_text = defaultdict(list)
        for at, stamp in enumerate(stamps):
            for text in import_texts(codebase.sources[self._files[stamp][0]]):
                by_text[text].append(at)
        by_import: dict[Import, set[int]] = defaultdict(set)
        for text, positions in by_text.items():
            for imported in loaded_by(text):
                by_import[imported].update(positions)
        imports = defaultdict(list)
        for (name, level), found in by_import.items():
            imports[name.rpartition(".")[2]].append((name, level, [*found]))
        return _Index([*stamps], imports)
