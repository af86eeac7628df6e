"""Finds the files that name a file in their text: data that they read, or a script that they start."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import PurePosixPath

from bot.analysis.changes import is_inert
from bot.analysis.codebase import Codebase
from bot.analysis.folders import above, basename, is_within, join, parent
from bot.analysis.syntax import all_statements, span

# Files of these kinds name others in turn: a config its base config, a shell script what it starts.
_SHELL = (".sh", ".bash")
_NAMING = (*_SHELL, ".yml", ".yaml", ".toml", ".gin", ".cfg", ".ini", ".jsonnet", ".json")
_MAX_NAMING_BYTES = 2**16
_PROSE = (".md", ".rst", ".adoc")
_SCRIPT_END = re.compile(rb"\.py\b")
_PATH_AT_END = re.compile(rb"[\w./-]{1,200}$")
# What stands before a script's name on its line, if that is a string or a command and no prose.
_STARTS_IT = re.compile(
    rb"""^[^#]*?(["']|\}/|\b(python[\d.]*|torchrun|launch|deepspeed)\b)|^\s*(--?\w.*)?$"""
)
_MODULE = re.compile(rb"""-m(?:odule)?["', ]{1,9}([\w.]+)|run_module\(\s*["']([\w.]+)""")


class Mentions:
    def __init__(self, codebase: Codebase) -> None:
        self._codebase = codebase

    def of_script(self, path: str) -> Iterator[str]:
        """Yields the files that give this Python file's path, or its module after `-m`."""
        is_main = basename(path) == "__main__.py"
        for spelled in (path, f"{parent(path)}.py")[: 1 + is_main]:
            for file, typed in self._scripts.get(basename(spelled), ()):
                is_meant = f"/{spelled}".endswith(f"/{typed}") and self._may_mean(file, typed, path)
                if file != path and is_meant and self._is_in_code(file, basename(spelled)):
                    yield file

    def of_data(self, path: str) -> Iterator[str]:
        """Yields the files that name any other file, or that may put its name together."""
        is_named_in = naming(path)
        return (other for other, text in self._texts.items() if other != path and is_named_in(other, text))

    def _may_mean(self, file: str, typed: str, path: str) -> bool:
        """A bare `train.py` means the one beside the file, or the one in a folder that the file names."""

        def is_meant(each: str) -> bool:
            folder = os.fsencode(basename(parent(each)))
            return is_within(file, parent(each)) or folder in self._texts[file]

        alike = self._codebase.by_basename.get(basename(path), ())
        return "/" in typed or is_meant(path) or not any(map(is_meant, alike))

    def _is_in_code(self, file: str, script: str) -> bool:
        """Whether it gives the script's name other than in a docstring, as an example of a command does."""
        if not file.endswith(".py"):
            return True
        inert = filter(is_inert, all_statements(self._codebase.tree_or_empty(file)))
        prose = {line for each in inert if isinstance(each, ast.Expr) for line in span(each)[1:-1]}
        lines = (text for at, text in enumerate(self._texts[file].splitlines(), 1) if at not in prose)
        return any(basename(os.fsdecode(each)) == script for each in _scripts_in(b"\n".join(lines)))

    @cached_property
    def _texts(self) -> Mapping[str, bytes]:
        codebase = self._codebase
        naming = (path for path in codebase.paths if path.endswith(_NAMING) and not path.startswith("."))
        texts = ((path, codebase.read_or_empty(path)) for path in naming)
        return {**codebase.sources, **{path: text for path, text in texts if len(text) <= _MAX_NAMING_BYTES}}

    @cached_property
    def _scripts(self) -> dict[str, list[tuple[str, str]]]:
        """By a script's file name: each file that gives it, with as much of its path as is spelled out."""
        found = defaultdict(list)
        for file, text in self._texts.items():
            for typed in map(os.fsdecode, set(_scripts_in(text))):
                found[basename(typed)].append((file, join("", typed.lstrip("./"))))
        return found


def _scripts_in(text: bytes) -> Iterator[bytes]:
    for end in _SCRIPT_END.finditer(text):
        before = text[max(end.start() - 300, 0) : end.end()].rpartition(b"\n")[2]
        if not (path := _PATH_AT_END.search(before)) or path[0].endswith(b"__init__.py"):
            continue
        if _STARTS_IT.match(before[: path.start() + path[0].startswith(b"/")]):
            yield path[0]
    for module in _MODULE.finditer(text) if b"-m" in text or b"run_module" in text else ():
        yield (module[1] or module[2]).replace(b".", b"/") + b".py"


def naming(path: str) -> Callable[[str, bytes], bool]:
    """Gives the test of whether some file, with some text, names this one."""
    file = PurePosixPath(path)
    name, stem, suffix = (re.escape(os.fsencode(each)) for each in (file.name, file.stem, file.suffix))
    # A pattern that starts with plain text is searched for many times faster.
    by_name = re.compile(rb"%s(?<![\w.-]%s)(?![\w-]|\.\w)" % (name, name))
    # As Hydra's `defaults` do.
    by_stem = [
        re.compile(rb"%s%s\b(?![.-])" % (each, stem))
        for each in (rb"config_name\W+", rb"\n[ \t]*+- (\S+: )?")
    ]
    by_pattern = re.compile(rb"""([*}]|%%s|\+ ?["'])%s\b""" % suffix)
    # Code that gives the nearest folders alone goes on to list them, or hands them to a loader.
    folders = [os.fsencode(basename(each)) for each in [*above(path)][:2] if each]
    by_folder = re.compile(rb"""["'/](%s)/?(["']|(?<=/)[*{%%])""" % b"|".join(map(re.escape, folders)))
    own, is_data = os.fsencode(file.stem), file.suffix.lower() not in _PROSE

    def lists_folder(text: bytes) -> bool:
        # A shell script leads on to all that it starts, so a word such as "cpu" must not be enough.
        return bool(
            by_folder.search(text) and (file.suffix not in _SHELL or re.search(rb"%s\b" % suffix, text))
        )

    def is_named_in(other: str, text: bytes) -> bool:
        is_code = is_data and other.endswith(".py")
        patterns = (by_name, *by_stem) if is_data else (by_name,)
        return bool(
            (own in text and any(each.search(b"\n" + text) for each in patterns))
            or (is_code and any(each in text for each in folders) and lists_folder(text))
            or (is_code and suffix and is_within(path, parent(other)) and by_pattern.search(text))
        )

    return is_named_in
