"""Finds the files that import, read or start a file, directly or through others."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from bot.analysis.folders import above, basename, parent
from bot.analysis.imports import Import, with_packages
from bot.analysis.modules import Modules, module_name
from bot.analysis.projects import SOURCE_FOLDERS, Projects
from bot.probe.names import is_test_code
from bot.selection.importers import Importers
from bot.selection.mentions import Mentions


class ImportGraph:
    """Follows the working tree's imports backwards. `base` resolves the imports of deleted files."""

    def __init__(self, head: Projects, base: Projects) -> None:
        self._head = head
        self._base = base
        self._tests = head.test_files
        self.loaders = cache(self._find_loaders)
        self._importers = cache(self._resolve_importers)

    def dependents(self, paths: Iterable[str]) -> Iterator[tuple[str, int]]:
        """Each file that loads one of these, with the number of steps, nearest first."""
        queue = deque((path, 0) for path in paths)
        seen: set[str] = set()
        while queue:
            path, steps = queue.popleft()
            for loader in self.loaders(path) - seen:
                seen.add(loader)
                queue.append((loader, steps + 1))
                yield loader, steps + 1

    def _find_loaders(self, path: str) -> set[str]:
        projects = self._head if path in self._head.codebase.paths else self._base
        found = {link for target in (path, *above(path)) for link in self._links.get(target, ())}
        mentions = self._head.codebase.shared(Mentions)
        if not path.endswith(".py"):
            return {*found, *mentions.of_data(path), *self._importers_from(path)}
        found.update(self._importers(projects, module_name(path)).get(path, ()))
        if path not in self._tests and _may_be_script(projects.codebase.read_or_empty(path), found):
            found.update(mentions.of_script(path))
        below = self._sources_below.get(parent(path), [])
        if basename(path) == "__init__.py":
            found.update(below)
        elif basename(path) == "conftest.py":
            found.update(file for file in below if file in self._tests and path in projects.conftests(file))
        return found - {path}

    def _importers_from(self, path: str) -> Iterator[str]:
        """Yields what imports from a submodule or a linked folder, whose files git does not list."""
        codebase = self._head.codebase
        if not (folder := codebase.root / path).is_dir():
            return
        roots = (folder / each for each in ("", *SOURCE_FOLDERS))
        files = (file for root in roots for glob in ("*.py", "*/__init__.py") for file in root.glob(glob))
        names = {
            basename(path),
            *(module_name(str(file)) for file in files if not is_test_code(str(file.relative_to(folder)))),
        }
        for name in names - {"setup"}:
            importers = codebase.shared(Importers).of(name)
            yield from (file for file, each in importers if each.name == name or name == basename(path))

    def _resolve_importers(self, projects: Projects, name: str) -> dict[str | None, list[str]]:
        """Maps each file with this module name to its importers. Other imports stay unresolved."""
        importers, modules = defaultdict(list), projects.codebase.shared(Modules, *projects.pytest_args)
        found = self._head.codebase.shared(Importers).of(name)
        for importer, imported in (*found, *self._plugins.get(name, ())):
            importers[modules.resolve(importer, *imported)].append(importer)
        return importers

    @cached_property
    def _plugins(self) -> dict[str, list[tuple[str, Import]]]:
        """What pytest's settings load for each test file, by the last part of its name."""
        plugins = defaultdict(list)
        for path in self._tests & self._head.codebase.sources.keys():
            for plugin in self._head.settings(path).flag("-p"):
                for imported in () if plugin.startswith("no:") else with_packages(plugin):
                    plugins[imported.name.rpartition(".")[2]].append((path, imported))
        return plugins

    @cached_property
    def _sources_below(self) -> dict[str, list[str]]:
        below = defaultdict(list)
        for path in self._head.codebase.paths:
            for folder in above(path) if path.endswith(".py") else ():
                below[folder].append(path)
        return below

    @cached_property
    def _links(self) -> dict[str, list[str]]:
        """Maps each file or folder to the links to it. Projects of one repository share modules this way."""
        root = self._head.codebase.root
        links = defaultdict(list)
        for path in self._head.codebase.links:
            links[os.path.relpath(os.path.realpath(root / path), root)].append(path)
        return links


def _may_be_script(source: bytes, importers: set[str]) -> bool:
    return not importers or b"__main__" in source
