"""Which file of the repository an import loads."""

import os
import re
import sys
from collections import defaultdict
from functools import cache, cached_property

from bot.analysis.codebase import Codebase
from bot.analysis.folders import above, basename, is_within, join, outside_packages, parent, steps_between
from bot.analysis.projects import Projects

# A lower priority is likelier to come first on `sys.path`.
_Priority = tuple[int, ...]
_OWN_FOLDER, _DECLARED, _GUESSED = range(3)


def module_name(path: str) -> str:
    """The last part of the dotted name that loads this file."""
    return basename(_without_suffix(path))


class Modules:
    def __init__(self, codebase: Codebase, *pytest_args: str) -> None:
        self._codebase = codebase
        self._projects = codebase.shared(Projects, *pytest_args)
        self._candidates = cache(self._find_candidates)
        # These two are the same for all files of a folder.
        self._search_path = cache(self._find_search_path)
        self._own_folder = cache(self._find_own_folder)
        self._edits_sys_path = cache(lambda path: b"sys.path" in codebase.read_or_empty(path))

    def resolve(self, importer: str, name: str, level: int = 0) -> str | None:
        """The file that `importer` loads as `name` after `level` dots.

        None for a module from outside the repository and for a namespace package, which has no file.
        """
        parts = name.split(".") if name else []
        if level:
            return self._relative(importer, parts, level)
        candidates = self._candidates(*parts) if parts else []
        # Most imports have one candidate.
        if len(candidates) == 1 and candidates[0][0] in self._search_path(parent(importer)):
            return candidates[0][2]
        found = self._absolute(importer, parts) if candidates else None
        if found is None:
            return None
        priority, path = found
        # A nearer `a.py` or `a/__init__.py` hides an `a.b` that was only a guess.
        top = self._absolute(importer, parts[:1]) if parts[1:] and priority[0] == _GUESSED else None
        return None if top and top[0] < priority else path

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in self._codebase.paths:
            if path.endswith(".py"):
                files[module_name(path)].append(path)
        return files

    def _relative(self, importer: str, parts: list[str], level: int) -> str | None:
        folders = list(above(importer))
        if level > len(folders):
            return None
        stem = join(folders[level - 1], "/".join(parts))
        files = [join(stem, "__init__.py"), *([f"{stem}.py"] if parts else [])]
        return next((file for file in files if file in self._codebase.paths), None)

    def _absolute(self, importer: str, parts: list[str]) -> tuple[_Priority, str] | None:
        found = []
        for root, is_module, path in self._candidates(*parts):
            if (priority := self._priority(importer, root, parts[0], path)) is not None:
                # In one folder, a package wins over a module.
                found.append((priority, is_module, path))
        if not found:
            return None
        priority, _, path = min(found)
        return priority, path

    def _find_candidates(self, *parts: str) -> list[tuple[str, bool, str]]:
        """Lists the files that a dotted name could load, as (root folder, is not a package, path)."""
        tail = "/" + "/".join(parts)
        stems = (("/" + _without_suffix(path), path) for path in self._by_name.get(parts[-1], ()))
        return [
            (stem.removesuffix(tail)[1:], basename(path) != "__init__.py", path)
            for stem, path in stems
            if stem.endswith(tail)
        ]

    def _priority(self, importer: str, root: str, top_name: str, path: str) -> _Priority | None:
        """Ranks `root` as an entry of the importer's `sys.path`. None if it cannot be one."""
        declared = self._search_path(parent(importer))
        if top_name in sys.stdlib_module_names:
            return (_DECLARED, declared.index(root)) if root in declared else None
        if path != importer and root == self._own_folder(parent(importer)):
            return (_OWN_FOLDER,)
        if root in declared:
            return (_DECLARED, declared.index(root))
        if path == importer or (self._is_in_package(root, path) and not self._is_added(root, importer)):
            return None
        in_other_project = self._projects.project(path) != self._projects.project(importer)
        return (_GUESSED, in_other_project, *steps_between(parent(importer), root))

    def _find_search_path(self, folder: str) -> list[str]:
        settings, project = self._projects.settings(f"{folder}/"), self._projects.project(f"{folder}/")
        configured = [join(settings.folder, entry) for entry in settings.option("pythonpath")]
        return [*configured, project, join(project, "src")]

    def _find_own_folder(self, folder: str) -> str | None:
        """What pytest, or `python script.py`, puts first on `sys.path` for a file in this folder."""
        path = f"{folder}/"
        if (root := outside_packages(path, self._codebase.paths)) in self._test_roots:
            mode = self._projects.settings(path).flag("--import-mode")[-1:]
            return None if mode in (["importlib"], ["append"]) else root
        return None if self._is_in_package(folder, path) else folder

    @cached_property
    def _test_roots(self) -> set[str]:
        one_of_each_folder = {parent(path): path for path in self._projects.test_files}
        return {outside_packages(path, self._codebase.paths) for path in one_of_each_folder.values()}

    def _is_in_package(self, folder: str, path: str) -> bool:
        """Whether a folder that holds `path` is a package or lies in one."""
        declared = self._search_path(parent(path))
        for outer in (folder, *above(folder)):
            if outer in declared:
                break
            if join(outer, "__init__.py") in self._codebase.paths:
                return True
        return False

    def _is_added(self, folder: str, importer: str) -> bool:
        """Whether the importer or a conftest edits `sys.path`, and lies in this folder or spells its name."""
        spelled = re.compile(rb"""["'/]%s/?["']""" % re.escape(os.fsencode(basename(folder))))
        editors = filter(self._edits_sys_path, (importer, *self._projects.conftests(importer)))
        return any(is_within(file, folder) or spelled.search(self._codebase.read(file)) for file in editors)


def _without_suffix(path: str) -> str:
    return parent(path) if basename(path) == "__init__.py" else path.removesuffix(".py")
