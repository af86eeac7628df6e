"""Changes the syntax trees of the project's files as they are compiled. The files stay as they are."""

import __future__

import ast
import builtins
import os
import sys
from collections.abc import Callable
from typing import Any

from .patching import around
from .project import Project

Rewrite = Callable[[ast.Module, str], ast.Module]


class Rewriter:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._rewrites: list[tuple[Callable[[str], bool], Rewrite]] = []

    def add(self, wants: Callable[[str], bool], rewrite: Rewrite) -> None:
        """Both get the file's path in the repository."""
        if not self._rewrites:
            # Imports, `runpy` and the import hooks of pytest and of type checkers all end here.
            around(builtins, "compile")(self._compiling)
        self._rewrites.append((wants, rewrite))

    def rewrites(self, filename: str) -> list[Rewrite]:
        path = self._project.path(filename)
        return [rewrite for wants, rewrite in self._rewrites if path and wants(path)]

    def _compiling(
        self, compile_: Any, source: Any, filename: Any, mode: str, flags: int = 0, *args: Any, **kwargs: Any
    ) -> Any:
        # `compile` takes this from its caller, which is now our wrapper.
        if not (args[0] if args else kwargs.get("dont_inherit")):
            flags |= sys._getframe(2).f_code.co_flags & __future__.annotations.compiler_flag
        name = os.fsdecode(filename)
        for rewrite in self.rewrites(name) if mode == "exec" and not flags & ast.PyCF_ONLY_AST else ():
            tree = compile_(source, filename, mode, flags | ast.PyCF_ONLY_AST, dont_inherit=True)
            source = rewrite(tree, self._project.path(name) or "")
        return compile_(source, filename, mode, flags, *args, **kwargs)
