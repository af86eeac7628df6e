"""Where a project declares its dependencies, and a command that would install them."""

import re
import shlex
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from bot.analysis.codebase import Codebase, Unreadable
from bot.sandbox.environment.dependencies import Declared, find_declared, is_dependency_file

_ANY_REQUIREMENTS = re.compile(r"(.*/)?([\w-]*requirements[\w.-]*|requirements/[\w.-]+)\.txt")
_IGNORED = re.compile(r"^\.|(^|[/_.-])(docs?|examples?|benchmarks?|third.party|vendor|lint)([/_.-]|$)")


class DependencyLocation(Enum):
    # Where the service looks without being told.
    ROOT = auto()
    ONE_FOLDER = auto()
    MANY_FOLDERS = auto()


@dataclass(frozen=True)
class Dependencies:
    source: str
    command: str
    location: DependencyLocation


def find_dependencies(codebase: Codebase) -> Dependencies | None:
    """Looks where the service would and, if nothing is there, in every folder below the root."""

    def read(path: str) -> bytes:
        with suppress(Unreadable):
            return codebase.read(path)
        return b""

    if at_root := _install(find_declared(codebase.paths, read), ""):
        return Dependencies(*at_root, DependencyLocation.ROOT)
    folders = defaultdict(list)
    for path in filter(is_dependency_file, codebase.paths):
        # Inside a package, setup.py is a module like any other.
        is_module = path.endswith("/setup.py") and path.replace("setup.py", "__init__.py") in codebase.paths
        if "/" in path and path.isprintable() and not is_module and not _IGNORED.search(path):
            folders[path[: path.rindex("/") + 1]].append(path)
    found = {
        folder: install
        for folder in sorted(folders, key=lambda folder: (folder.count("/"), folder))
        if (install := _install(find_declared(folders[folder], read, folder, _ANY_REQUIREMENTS), folder))
    }
    for first, install in found.items():
        one = all(folder.startswith(first) for folder in found)
        return Dependencies(
            *install, DependencyLocation.ONE_FOLDER if one else DependencyLocation.MANY_FOLDERS
        )
    return None


def _install(declared: Declared, folder: str) -> tuple[str, str] | None:
    """The file to install from, and the command that does it."""
    if declared.lock == "uv.lock":
        options = [
            *(f"--extra {name}" for name in declared.extras),
            *(f"--group {g}" for g in declared.groups),
        ]
        return declared.lock, " ".join(["uv sync --frozen --active", *options])
    if declared.package:
        extras = f"[{','.join(declared.extras)}]" if declared.extras else ""
        return declared.package, f"uv pip install -e {shlex.quote(f'./{folder}'[:-1] + extras)} pytest"
    # The shortest name is `requirements.txt` itself, if it is there.
    file = min(
        declared.requirements, key=len, default="pylock.toml" if declared.lock == "pylock.toml" else ""
    )
    return (file, f"uv pip install -r {shlex.quote(file)} pytest") if file else None
