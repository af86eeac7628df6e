"""Where a project declares its dependencies, and a command that would install them."""

import re
import shlex
import tomllib
from dataclasses import dataclass
from enum import Enum, auto

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.folders import basename, is_within, parent
from bot.onboarding.workflow import at

_REQUIREMENTS = re.compile(
    r"(^|/)(requirements/)?[\w-]*requirements[\w.-]*\.txt$|(^|/)requirements/[\w.-]+\.txt$"
)
_ASIDES = re.compile(r"^\.|(^|[/_.-])(docs?|examples?|benchmarks?|third.party|vendor|lint)([/_.-]|$)")
_FOR_TESTS = ("test", "tests", "testing", "dev")


class Place(Enum):
    # Where the service looks without being told.
    ROOT = auto()
    ONE_FOLDER = auto()
    MANY_FOLDERS = auto()


@dataclass(frozen=True)
class Dependencies:
    source: str
    command: str
    place: Place


def find_dependencies(codebase: Codebase) -> Dependencies | None:
    if "uv.lock" in codebase.paths:
        command = f"uv sync --frozen --active{_options(codebase, 'pyproject.toml')}"
        return Dependencies("uv.lock", command, Place.ROOT)
    paths = (path for path in codebase.paths if path.isprintable() and not _ASIDES.search(path))
    sources = sorted((path for path in paths if _declares(codebase, path)), key=_nearness)
    if not sources:
        return None
    source, folder = sources[0], parent(sources[0])
    place = Place.ONE_FOLDER if all(is_within(path, folder) for path in sources) else Place.MANY_FOLDERS
    if source.endswith(".txt"):
        usual = folder in ("", "requirements", "test", "tests")
        command = f"uv pip install -r {shlex.quote(source)} pytest"
        return Dependencies(source, command, Place.ROOT if usual else place)
    extras = _for_tests(_table(codebase, source, "project", "optional-dependencies"))
    target = (f"./{folder}" if folder else ".") + (f"[{','.join(extras)}]" if extras else "")
    command = f"uv pip install -e {shlex.quote(target)} pytest"
    return Dependencies(source, command, place if folder else Place.ROOT)


def _nearness(path: str) -> tuple[int, bool, int, str]:
    """The root first; there, a package before a list, and `requirements.txt` before its variants."""
    return path.count("/"), path.endswith(".txt"), 0 if path.endswith(".toml") else len(path), path


def _declares(codebase: Codebase, path: str) -> bool:
    if basename(path) == "pyproject.toml":
        return bool(_table(codebase, path, "project") or _table(codebase, path, "tool", "poetry"))
    if basename(path) == "setup.py":
        # Inside a package it is a module like any other.
        return path.replace("setup.py", "__init__.py") not in codebase.paths
    return bool(_REQUIREMENTS.search(path))


def _options(codebase: Codebase, path: str) -> str:
    extras = _for_tests(_table(codebase, path, "project", "optional-dependencies"))
    groups = _for_tests(_table(codebase, path, "dependency-groups"))
    return "".join([*(f" --extra {name}" for name in extras), *(f" --group {name}" for name in groups)])


def _for_tests(names: list[str]) -> list[str]:
    return [name for name in names if name.lower() in _FOR_TESTS]


def _table(codebase: Codebase, path: str, *keys: str) -> list[str]:
    """The keys of a table in a TOML file."""
    try:
        table = at(tomllib.loads(codebase.read(path).decode("utf-8-sig")), *keys)
    except (Unreadable, ValueError, RecursionError):
        return []
    return list(table) if isinstance(table, dict) else []
