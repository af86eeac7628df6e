"""Operations on paths as git gives them: relative to the repository's root, which is the empty string."""

import posixpath
from collections.abc import Container, Iterator


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def basename(path: str) -> str:
    return path.rpartition("/")[2]


def join(folder: str, name: str) -> str:
    path = posixpath.normpath(posixpath.join(folder, name))
    return "" if path == "." else path


def above(path: str) -> Iterator[str]:
    """The folders that hold `path`, from the nearest to the root."""
    while path:
        path = parent(path)
        yield path


def outside_packages(path: str, files: Container[str]) -> str:
    """The nearest folder above `path` that has no `__init__.py`, from which its package is imported."""
    return next((folder for folder in above(path) if join(folder, "__init__.py") not in files), "")


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


def steps_between(start: str, end: str) -> tuple[int, int]:
    """How many folders up, then down, lead from one folder to another."""
    here, there = (folder.split("/") if folder else [] for folder in (start, end))
    shared = len(posixpath.commonprefix([here, there]))
    return len(here) - shared, len(there) - shared
