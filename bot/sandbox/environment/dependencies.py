"""Finds where a project declares its dependencies, for the service's builds and for `ranksweep init`."""

import re
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

_FOR_TESTS = ("test", "tests", "testing", "dev", "develop", "development")
# The extras and dependency groups to install.
WANTED = (*_FOR_TESTS, "cpu", "jax", "torch", "pytorch")
WANTED_ON_GPUS = (*(name for name in WANTED if name != "cpu"), "gpu", "cuda")
_KIND = "|".join([*_FOR_TESTS, "base", "common", "cpu"])
_USUAL_REQUIREMENTS = re.compile(
    rf"(tests?/)?(requirements([-_./]({_KIND}))?|({_KIND})[-_]requirements|requirements/requirements)\.txt",
    re.IGNORECASE,
)
_DEPENDENCY_FILE = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|uv\.(lock|toml)|pylock\.toml|\.python-version|[^/]*\.whl)$"
    r"|(requirements|constraints|reqs|deps).*\.(txt|in)$",
    re.IGNORECASE,
)
_SUBPROJECT = re.compile(r"((?:\w[\w.-]*/){1,2})(pyproject\.toml|setup\.py|setup\.cfg)")
_NOT_THE_PROJECT = re.compile(
    r"(^|/)(docs?|examples?|tests?|benchmarks?|third.?party|3rdparty|vendor|external|templates?)/",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Declared:
    """What one folder declares. Paths are relative to the repository's root."""

    lock: str | None
    # The file that makes the folder an installable package.
    package: str | None
    requirements: list[str]
    extras: list[str]
    groups: list[str]


def is_dependency_file(path: str) -> bool:
    """Whether a change to this file could change the environment."""
    return bool(_DEPENDENCY_FILE.search(path))


def find_declared(
    paths: Collection[str],
    read: Callable[[str], bytes],
    folder: str = "",
    requirements: re.Pattern[str] = _USUAL_REQUIREMENTS,
    wanted: Collection[str] = WANTED,
) -> Declared:
    """`folder` is empty or ends in a slash. A pyproject.toml that is not valid declares nothing."""
    pyproject, setup_py, setup_cfg = (folder + name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    try:
        project = parse_toml(read(pyproject)) if pyproject in paths else {}
    except (ValueError, RecursionError):
        project = {}
    packages = {
        pyproject: "project" in project or "poetry" in _keys(project, "tool"),
        setup_py: setup_py in paths,
        # Many a setup.cfg holds only a linter's settings.
        setup_cfg: setup_cfg in paths and b"[options" in read(setup_cfg),
    }
    return Declared(
        lock=next((folder + name for name in ("uv.lock", "pylock.toml") if folder + name in paths), None),
        package=next((path for path, found in packages.items() if found), None),
        requirements=sorted(filter(requirements.fullmatch, paths)),
        extras=[
            name for name in _keys(project, "project", "optional-dependencies") if name.lower() in wanted
        ],
        groups=[name for name in _keys(project, "dependency-groups") if name.lower() in wanted],
    )


def project_folders(paths: Collection[str], read: Callable[[str], bytes]) -> list[str]:
    """The root if it is a package. Otherwise the packages one or two folders down, each ending in a slash."""
    if find_declared(paths, read).package:
        return [""]
    folders = {match[1] for path in paths if (match := _SUBPROJECT.fullmatch(path))}
    own = (
        each
        for each in sorted(folders)
        if not _NOT_THE_PROJECT.search(each) and f"{each}__init__.py" not in paths
    )
    return [each for each in own if find_declared(paths, read, each).package]


def parse_toml(content: bytes) -> dict[str, Any]:
    return tomllib.loads(content.decode("utf-8-sig"))


def _keys(table: object, *path: str) -> list[str]:
    for key in path:
        table = table.get(key) if isinstance(table, dict) else None
    return list(table) if isinstance(table, dict) else []
