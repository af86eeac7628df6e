"""Finds the folders that a project's packages are imported from, by reading its build settings.

The build backend would know too, but asking it means compiling the project's extensions.
"""

import ast
import configparser
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bot.analysis.syntax import last_name

# Keys under `tool` in pyproject.toml that give the folders that hold the packages.
_ROOTS = (
    "setuptools.packages.find.where",
    "hatch.build.sources",
    "hatch.build.targets.wheel.sources",
    "maturin.python-source",
    "pdm.build.package-dir",
    "poetry.packages.from",
    "uv.build-backend.module-root",
)
# Those that give the packages' own folders.
_PACKAGES = ("hatch.build.packages", "hatch.build.targets.wheel.packages", "scikit-build.wheel.packages")
_FINDERS = ("find_packages", "find_namespace_packages")
_ROOT = ""


@dataclass(frozen=True)
class Layout:
    # For `sys.path`.
    roots: list[Path]
    # Packages whose folder has another name.
    renamed: dict[str, Path]


def find_layout(folder: Path, name: str, pyproject: dict[str, Any]) -> Layout:
    """`name` is the distribution's, which helps where the settings say nothing or are computed."""
    declared = [*_in_pyproject(pyproject.get("tool")), *_in_setup_cfg(folder), *_in_setup_py(folder)]
    roots, renamed = [], {}
    places = ((package, folder / path) for package, path in declared if (folder / path).is_dir())
    for package, place in places:
        parts = tuple(package.split(".")) if package else ()
        if not parts or place.parts[-len(parts) :] == parts:
            roots.append(Path(*place.parts[: len(place.parts) - len(parts)]))
        elif package.isidentifier():
            renamed[package] = place
    return Layout(list(dict.fromkeys(roots)) or [_likely_root(folder, name)], renamed)


def _likely_root(folder: Path, name: str) -> Path:
    module, source = re.sub(r"\W+", "_", name).lower(), folder / "src"
    if source.is_dir() and not (source / "__init__.py").exists() and any(source.rglob("*.py")):
        return source
    found = (
        each for above in ("", "*/", "*/*/") for each in sorted(folder.glob(f"{above}{module}/__init__.py"))
    )
    # A package of that name inside another package is no top-level one.
    roots = (
        each.parents[1] for each in found if each.parents[1] == folder or not _is_package(each.parents[1])
    )
    return next(roots, folder) if module else folder


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").exists()


def _in_pyproject(tool: object) -> Iterator[tuple[str, str]]:
    """Yields packages and their folders, as setuptools' `package_dir` does. The root package has no name."""
    for value in (value for key in _ROOTS for value in _values(tool, key.split("."))):
        yield from _pairs(value, flipped=True) if isinstance(value, dict) else _pairs({_ROOT: value})
    for value in (value for key in _PACKAGES for value in _values(tool, key.split("."))):
        yield from _pairs(value if isinstance(value, dict) else {Path(str(value)).name: value})
    for value in _values(tool, ["setuptools", "package-dir"]):
        yield from _pairs(value)


def _values(node: object, keys: list[str]) -> Iterator[object]:
    """What stands under these keys. A list on the way gives each of its items."""
    if isinstance(node, list):
        yield from (value for item in node for value in _values(item, keys))
    elif not keys:
        yield node
    elif isinstance(node, dict) and keys[0] in node:
        yield from _values(node[keys[0]], keys[1:])


def _pairs(table: object, flipped: bool = False) -> Iterator[tuple[str, str]]:
    for key, value in table.items() if isinstance(table, dict) else ():
        if isinstance(key, str) and isinstance(value, str):
            yield (value, key) if flipped else (key, value)


def _in_setup_cfg(folder: Path) -> Iterator[tuple[str, str]]:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, UnicodeError):
        settings.read(folder / "setup.cfg", encoding="utf-8-sig")
    for entry in re.split(r"[\n,]", settings.get("options", "package_dir", fallback="")):
        package, is_pair, path = entry.partition("=")
        if is_pair:
            yield package.strip(), path.strip()
    if where := settings.get("options.packages.find", "where", fallback="").strip():
        yield _ROOT, where


def _in_setup_py(folder: Path) -> Iterator[tuple[str, str]]:
    nodes: list[ast.AST] = []
    with suppress(OSError, SyntaxError, ValueError):
        nodes += ast.walk(ast.parse((folder / "setup.py").read_bytes()))
    for node in nodes:
        with suppress(ValueError, TypeError):
            if isinstance(node, ast.keyword) and node.arg == "package_dir":
                yield from _pairs(ast.literal_eval(node.value))
            elif isinstance(node, ast.Call) and last_name(node) in _FINDERS:
                given = [*node.args[:1], *(each.value for each in node.keywords if each.arg == "where")]
                yield from ((_ROOT, str(ast.literal_eval(each))) for each in given)
