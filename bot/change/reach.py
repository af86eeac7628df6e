"""The files that load a file, directly or through others."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from bot.change.collection import Collection
from bot.change.folders import above, basename, parent
from bot.change.imports import Import, import_texts, loaded_by, with_packages
from bot.change.modules import module_name, modules_of
from bot.change.projects import Projects


class Reach:
    """Follows the working tree's imports backwards. `base` places the files that are gone from it."""

    def __init__(self, head: Projects, collection: Collection, base: Projects | None = None) -> None:
        self._head = head
        self._base = base or head
        self._tests = collection.test_files
        self._modules = {side: modules_of(side) for side in (self._head, self._base)}
        self._loaders = cache(self._find_loaders)
        self._importers = cache(self._resolve_importers)

    def dependents(self, paths: Iterable[str]) -> Iterator[tuple[str, int]]:
        """Each file that loads one of these, with the number of steps, nearest first."""
        queue = deque((path, 0) for path in paths)
        seen: set[str] = set()
        while queue:
            path, steps = queue.popleft()
            for loader in self._loaders(path) - seen:
                seen.add(loader)
                queue.append((loader, steps + 1))
                yield loader, steps + 1

    def _find_loaders(self, path: str) -> set[str]:
        side = self._head if path in self._head.codebase.paths else self._base
        found = {*self._importers(side, module_name(path)).get(path, ()), *self._links.get(path, ())}
        below = self._sources_below.get(parent(path), [])
        if basename(path) == "__init__.py":
            found.update(below)
        elif basename(path) == "conftest.py":
            found.update(file for file in below if file in self._tests and path in side.conftests(file))
        return found - {path}

    def _resolve_importers(self, side: Projects, name: str) -> dict[str | None, list[str]]:
        """The importers of each file with this module name."""
        importers, resolve = defaultdict(list), self._modules[side].resolve
        for imported, files in self._imports_by_name.get(name, ()):
            for importer in files:
                importers[resolve(importer, *imported)].append(importer)
        return importers

    @cached_property
    def _sources(self) -> list[str]:
        return [path for path in self._head.codebase.paths if path.endswith(".py")]

    @cached_property
    def _imports_by_name(self) -> dict[str, list[tuple[Import, set[str]]]]:
        """Unresolved, because most imports name no module that the change reaches."""
        by_text = defaultdict(list)
        by_import: dict[Import, set[str]] = defaultdict(set)
        for path, content in self._head.codebase.sources.items():
            for text in import_texts(content):
                by_text[text].append(path)
            for plugin in self._head.settings(path).plugins if path in self._tests else ():
                for imported in with_packages(plugin):
                    by_import[imported].add(path)
        for text, paths in by_text.items():
            for imported in loaded_by(text):
                by_import[imported].update(paths)
        index = defaultdict(list)
        for imported, files in by_import.items():
            index[imported.name.rpartition(".")[2]].append((imported, files))
        return index

    @cached_property
    def _sources_below(self) -> dict[str, list[str]]:
        below = defaultdict(list)
        for path in self._sources:
            for folder in above(path):
                below[folder].append(path)
        return below

    @cached_property
    def _links(self) -> dict[str, list[str]]:
        """The symbolic links to each file: projects of one repository share modules this way."""
        root = self._head.codebase.root
        links = defaultdict(list)
        for path in self._sources:
            if os.path.islink(f"{root}/{path}"):
                links[os.path.relpath(os.path.realpath(root / path), root)].append(path)
        return links
