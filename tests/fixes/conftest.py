import ast
import textwrap
from pathlib import Path

import pytest

from bot.analysis.codebase import Codebase
from bot.fixes.code import ReachedCode
from bot.fixes.context import EditContext
from bot.fixes.edits import candidates
from bot.fixes.project import ProjectFiles
from bot.model import Kind, Location


class Held(Codebase):
    """Files that are only in memory, which spares each case a git repository."""

    def __init__(self, files):
        super().__init__(Path(__file__).with_name("nowhere"))
        self.files, self.paths = files, frozenset(files)

    def read(self, path):
        content = self.files[path]
        return content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()


@pytest.fixture
def fault_in():
    """All functions of `test_it.py` count as run, or those on the lines `ran`; and those in the traceback."""

    def context(test, files=(), *, line=1, ran=(), kind=Kind.INDIVISIBLE, framework="jax", **seen):
        project = ProjectFiles(Held({"test_it.py": test, **dict(files)}))
        nodes = ast.walk(project.source("test_it.py").tree)
        lines = ran or [node.lineno for node in nodes if isinstance(node, ast.FunctionDef)]
        places = [*(Location(path="test_it.py", line=each) for each in lines), *seen.get("trail", ())]
        place = Location(path="test_it.py", line=line)
        seen = {"size": 6, "failing": (4, 8), "passing": (1, 2), "trail": (place,), "test": place, **seen}
        return EditContext(kind, place, ReachedCode(project, places), (1, 2, 4, 8), framework, **seen)

    return context


def _results(context):
    results = [context.code.project.edited(edit.splices) for edit in candidates(context)]
    for path, content in (item for result in results for item in result.items()):
        if path.endswith(".py"):
            ast.parse(content)
    return results


@pytest.fixture
def propose(fault_in):
    """The files as each candidate leaves them, in order."""
    return lambda *args, **options: _results(fault_in(*args, **options))


@pytest.fixture
def changes(fault_in):
    """For each candidate, the lines that it brings, or with a minus those that it only takes away."""

    def lines(*args, **options):
        found, context = [], fault_in(*args, **options)
        for result in _results(context):
            old = [line for path in result for line in context.source(path).text.splitlines()]
            new = [line for content in result.values() for line in content.decode().splitlines()]
            gone = [f"-{line.strip()}" for line in old if line not in new]
            found.append("; ".join([line.strip() for line in new if line not in old] or gone))
        return found

    return lines
