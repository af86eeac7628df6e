"""Finds where a project declares its dependencies, for the service's builds and for `ranksweep init`."""

import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bot.analysis.requirements import is_dependency_file

_FOR_TESTS = ("test", "tests", "testing", "dev", "develop", "development")
# The extras and dependency groups to install.
WANTED = (*_FOR_TESTS, "cpu", "jax", "torch", "pytorch")
WANTED_ON_GPUS = (*(name for name in WANTED if name != "cpu"), "gpu", "cuda")
_KIND = "|".join([*_FOR_TESTS, "base", "common", "cpu"])
_USUAL_REQUIREMENTS = re.compile(
    rf"(tests?/)?(requirements([-_./]({_KIND}))?|({_KIND})[-_]requirements|requirements/requirements)\.txt",
    re.IGNORECASE,
)
ARCHIVES = (".whl", ".tar.gz", ".zip")
_FILE_NAME = re.compile(r"[\w.+@-]+")
_INCLUDED = re.compile(r"(?<![\w-])(?:-[rc]|--(?:requirement|constraint)s?)[ =]*(\S+)")
_MAX_READ_BYTES = 2**20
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


def dependency_files(root: Path, paths: Collection[str], setup: str | None) -> set[str]:
    """The usual dependency files, those that `setup` names, and those that any of these include in turn.

    A name stands for a file in any folder, as the folder is often computed.
    """
    by_name = defaultdict(list)
    for path in paths:
        by_name[path.rpartition("/")[2]].append(path)
    names = {*_FILE_NAME.findall(setup or ""), *_included_names(setup or "")}
    found, new = set[str](), {*filter(is_dependency_file, paths)}
    while new := {*new, *(path for name in names for path in by_name.pop(name, ()))} - found:
        found |= new
        names = {
            name for path in new for name in _included_names(_text(root.resolve() / path)) if name in by_name
        }
    return found


def _included_names(text: str) -> list[str]:
    """Of the other files that it names, such as a README, most have no effect on what is installed."""
    lists = [name for name in _FILE_NAME.findall(text) if name.endswith((".txt", ".in", *ARCHIVES))]
    return [*lists, *_FILE_NAME.findall(" ".join(_INCLUDED.findall(text)))]


def _text(file: Path) -> str:
    """A link reads as an include of its target. None is followed, as this runs outside the sandbox too."""
    if os.path.islink(file):
        return f"-r {os.readlink(file)}"
    if os.path.realpath(file) != str(file) or not os.path.isfile(file) or file.name.endswith(ARCHIVES):
        return ""
    with file.open("rb") as stream:
        return stream.read(_MAX_READ_BYTES).decode("utf-8-sig", "replace")


def export_options(lock: dict[str, Any], wanted: Sequence[str]) -> list[str]:
    """Chooses among the extras and groups of a uv.lock's members. In a conflict, the first wanted wins."""
    manifest = lock.get("manifest", {})
    members = [
        each
        for each in lock.get("package", ())
        if each.get("name") in manifest.get("members", ()) or "." in each.get("source", {}).values()
    ]
    offered = {("group", name) for name in _keys(manifest, "dependency-groups")}
    for kind, key in (("extra", "optional-dependencies"), ("group", "dev-dependencies")):
        offered |= {(kind, name) for each in members for name in _keys(each, key)}
    chosen = [(kind, name) for name in wanted for kind in ("extra", "group") if (kind, name) in offered]
    refused: list[tuple[str, str]] = []
    for conflict in lock.get("conflicts", ()):
        rivals = [(kind, each[kind]) for each in conflict for kind in ("extra", "group") if kind in each]
        if first := next((each for each in chosen if each in rivals and each not in refused), None):
            refused += (each for each in rivals if each != first)
    # A group may be on by default.
    without = [f"--no-group={name}" for kind, name in refused if kind == "group"]
    return [*(f"--{kind}={name}" for kind, name in chosen if (kind, name) not in refused), *without]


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
