"""What a reversal writes, and the tests that must pass with it before it is called verified."""

import pytest

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_files
from bot.fixes.affected_tests import AffectedTests
from bot.fixes.edit import Edit
from bot.fixes.hunks import ChangeParts
from bot.fixes.project import ProjectFiles
from bot.model import Location, Status
from bot.run.results import Grid, Run, RunResult
from bot.run.topology import plain

SETTING = "configure(fast=True)\n"
LIBRARY = f"{SETTING}SIZE = 4\ndef a():\n    return SIZE\ndef b(x=1):\n    return x\ndef c():\n    return 3\n"
TESTS = "import lib\n" + "".join(f"def test_{name}(): lib.{name}()\n" for name in "abc")


def parts_of(repo, old, new):
    commit = repo.commit({"lib.py": old, "test_it.py": TESTS})
    repo.write({"lib.py": new})
    project = ProjectFiles(Codebase(repo.root))
    return project, ChangeParts(BaseCodebase(project.head, commit, changed_files(repo.root, commit)), project)


def reversal_of(repo, old, new):
    project, parts = parts_of(repo, old, new)
    return project, Edit(0, (parts.reversal(parts.largest, Location("lib.py", 1)),))


@pytest.mark.parametrize(
    ("old", "new", "tests"),
    [
        ("return 3", "return 4", "c"),
        ("SIZE = 4", "SIZE = 6", "a"),
        ("SIZE\ndef b(x=1)", "SIZE + 1\ndef b(x=2)", "ab"),
        ("fast=True", "fast=False", "abc"),
        (SETTING, "", "abc"),
    ],
)
def test_every_test_that_runs_what_is_taken_back_is_run_with_it(repo, old, new, tests):
    project, edit = reversal_of(repo, LIBRARY, LIBRARY.replace(old, new))
    run = Run()
    for line, function in enumerate(project.source("lib.py").tree.body[-3:], 2):
        test = f"test_it.py::test_{function.name}"
        run.tests[test] = RunResult(status=Status.PASSED, ran=(Location("lib.py", function.lineno),))
        run.defined[test] = Location("test_it.py", line)
    affected = AffectedTests(project, Grid({plain((1,))[0]: run})).of(edit)
    assert "".join(sorted(test[-1] for test in affected)) == tests


def test_it_keeps_the_line_endings_that_git_gives_the_working_tree(repo):
    repo.write({".gitattributes": "*.py text eol=crlf\n"})
    old = LIBRARY.replace("\n", "\r\n").encode()
    project, edit = reversal_of(repo, old, old.replace(b"3", b"4"))
    assert project.edited(edit.splices) == {"lib.py": old}


@pytest.mark.parametrize(
    ("old", "new", "can_go_alone"),
    [
        (("", "x", "x = 1", "x"), ("import os", "x", "x = 1", "os.sep"), [False, True]),
        (("import os", "x", "x = 1", "os.sep"), ("", "x", "x = 1", "x"), [True, False]),
        (("", "x", "y = 1", "y"), ("", "x", "z = 1", "z"), [False, False]),
        (("", "x", "y = 1", "x"), ("", "x, size", "y = 1", "size"), [False, True]),
        (("", "x", "y = 1", "len(x)"), ("", "x", "y = 2", "max(x)"), [True, True]),
    ],
)
def test_a_part_cannot_go_alone_if_that_leaves_a_name_undefined(repo, old, new, can_go_alone):
    text = "{}\ndef other(size, y): z = 0\ndef f({}):\n    pass\n    {}\n    if x:\n        return {}\n"
    _, parts = parts_of(repo, text.format(*old), text.format(*new))
    assert [bool(parts.tree_without([each])) for each in parts.largest] == can_go_alone
    assert parts.tree_without(parts.largest)
