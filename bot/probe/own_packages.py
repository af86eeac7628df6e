"""Imports the checkout's own packages, where a wheel or another checkout of them is installed, or none."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec

from .protocol import OwnPackage


class OwnPackages:
    def __init__(self, root: str, packages: Mapping[str, Sequence[OwnPackage]]) -> None:
        self._root, self._packages = root, packages
        # By dotted name, the installed folder of each package that was replaced.
        self._installed: dict[str, str] = {}

    def in_place_of(self, name: str, spec: ModuleSpec | None) -> ModuleSpec | None:
        """Gives the spec to load, given the one that Python has found."""
        parent, _, last = name.rpartition(".")
        if spec and spec.submodule_search_locations is None:
            return spec
        if spec and parent in self._installed:
            return self._with_installed(spec, os.path.join(self._installed[parent], last))
        if spec and spec.origin and spec.origin.startswith(self._root + os.sep):
            return spec
        installed = os.path.dirname(spec.origin) if spec and spec.origin else ""
        for package in self._packages.get(name, ()):
            folder = os.path.join(self._root, package.folder)
            if _is_copy(installed, folder) if installed else package.is_certain:
                own = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
                return own and self._with_installed(own, installed)
        return spec

    def _with_installed(self, spec: ModuleSpec, installed: str) -> ModuleSpec:
        """Leaves the installed folder second on the path: only it has the compiled and generated modules."""
        if os.path.isdir(installed) and spec.origin and spec.submodule_search_locations is not None:
            self._installed[spec.name] = installed
            spec.submodule_search_locations = [os.path.dirname(spec.origin), installed]
        return spec


def _is_copy(installed: str, own: str) -> bool:
    """Tells another version of a package from one that only has its name, by the modules that they share."""
    theirs, ours = (
        {name for name in os.listdir(folder) if name.endswith(".py") or "." not in name} - {"__pycache__"}
        for folder in (installed, own)
    )
    return 2 * len(theirs & ours) >= len(theirs) or (ours <= theirs and len(ours) > 1)
