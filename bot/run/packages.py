"""Lists the packages that a repository ships, so that tests import those and no installed copy."""

from collections import defaultdict

from bot.analysis.codebase import Codebase
from bot.analysis.folders import above, basename, parent, steps_between
from bot.analysis.projects import SOURCE_FOLDERS, Projects
from bot.probe.names import is_test_code
from bot.probe.protocol import OwnPackage


def own_packages(codebase: Codebase, project: str) -> dict[str, list[OwnPackage]]:
    """Maps each dotted name to the packages that have it, the nearest to `project` first."""
    projects, found = codebase.shared(Projects), defaultdict(list)
    packages = {parent(path) for path in codebase.paths if basename(path) == "__init__.py"} - {""}
    for folder in sorted(packages, key=lambda each: (steps_between(project, each), each)):
        if is_test_code(f"{folder}/") or not packages.isdisjoint(above(folder)):
            continue
        home = projects.project(folder)
        root = next((each for each in above(folder) if basename(each) in SOURCE_FOLDERS), None)
        # Below a source folder, those without an `__init__.py` are namespace packages.
        name = folder.removeprefix(f"{root}/").replace("/", ".") if root else basename(folder)
        if root or home in [*above(folder)][:2]:
            is_certain = parent(root or folder) == home
            found[name].append(OwnPackage(folder, is_certain and "." not in name))
    return found
