"""Each case is also given to the real pytest, which must collect the same files."""

import json
import os
import subprocess
import sys
from itertools import takewhile

import pytest

from bot.analysis.projects import Projects
from bot.selection.collection import Collection

FILES = [
    "test_top.py",
    "tests/test_a.py",
    "tests/b_test.py",
    "tests/check_c.py",
    "tests/slow/test_d.py",
    "tests/build/test_e.py",
    "libs/one/tests/test_f.py",
    ".hidden/test_g.py",
]
CHECKS = "[pytest]\npython_files = check_*.py\n"
CASES = {
    "defaults": {},
    "pytest.toml first": {"pytest.toml": "[pytest]\ntestpaths = ['libs']", "pytest.ini": CHECKS},
    "empty dotted ini": {".pytest.ini": "", "tox.ini": CHECKS},
    "native table": {"pyproject.toml": "[tool.pytest]\npython_files = ['b_*.py']", "tox.ini": CHECKS},
    "ini table": {"pyproject.toml": "[tool.pytest.ini_options]\npython_files = 'b_*.py slow/*.py'"},
    "pyproject without a table": {"pyproject.toml": "[tool.other]", "tox.ini": CHECKS},
    "setup.cfg": {"tox.ini": "[tox]", "setup.cfg": "[tool:pytest]\nnorecursedirs = slow libs/*\nx = 5%"},
    "bom and crlf": {"pytest.ini": b"\xef\xbb\xbf[pytest]\r\ntestpaths =\r\n  # old\r\n  tests\r\n"},
    "testpaths globs": {"pytest.ini": "[pytest]\ntestpaths = libs/*/tests ./tests/build test_*.py"},
    "testpaths deep glob": {"pytest.ini": "[pytest]\ntestpaths = **/tests"},
    "testpaths of nothing": {"pytest.ini": "[pytest]\ntestpaths = absent"},
    "ignore": {"pytest.ini": "[pytest]\naddopts = --ignore tests/slow/\n  --ignore=./test_top.py"},
    "ignore glob": {"pytest.ini": "[pytest]\naddopts = --ignore-glob='*_test.py' --ignore-glob=*/one"},
    "override": {"pytest.ini": "[pytest]\naddopts = -o python_files=check_*.py"},
    "collect_ignore": {
        "conftest.py": "collect_ignore = ['test_top.py', 'tests/test_a.py']\n"
        "collect_ignore_glob = ['*_f.py']",
        "tests/conftest.py": "collect_ignore = []\ncollect_ignore += ['slow']\n"
        "if not collect_ignore: collect_ignore.append('b_test.py')",
    },
}
# Importing pytest takes most of the time, so it is imported once and forked for each case.
COLLECTOR = """
import json, os, sys, pytest
for line in sys.stdin:
    root, *arguments = json.loads(line)
    if not os.fork():
        os.chdir(root)
        os._exit(pytest.main(["--collect-only", "-q", "--assert=plain", *arguments]))
    os.wait()
    print("done")
"""


def collected(codebase, arguments=()):
    collection = Collection(Projects(codebase, *arguments))
    return {path for path in collection.test_files if not collection.why_ignored(path)}


@pytest.fixture(scope="module")
def collected_by_pytest():
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", COLLECTOR], env=env, text=True, **pipes) as collector:

        def collect(root, arguments=()):
            print(json.dumps([str(root), *arguments]), file=collector.stdin, flush=True)
            lines = takewhile(lambda line: line != "done", map(str.strip, collector.stdout))
            found = {line.removesuffix("::test_it") for line in lines if line.endswith("::test_it")}
            assert found
            return found

        yield collect


@pytest.mark.parametrize("config", CASES.values(), ids=CASES)
def test_the_files_are_those_that_pytest_collects(tree, collected_by_pytest, config):
    codebase = tree(dict.fromkeys(FILES, "def test_it(): pass") | config)
    assert collected(codebase) == collected_by_pytest(codebase.root)


@pytest.mark.parametrize("arguments", [["--ignore", "libs"], ["-c", "ci.ini"], ["-onorecursedirs=slow"]])
def test_the_policy_s_pytest_arguments_count_too(tree, collected_by_pytest, arguments):
    codebase = tree(dict.fromkeys(FILES, "def test_it(): pass") | {"ci.ini": CHECKS})
    assert collected(codebase, arguments) == collected_by_pytest(codebase.root, arguments)


@pytest.mark.parametrize(
    "config",
    [
        {"pytest.ini": "python_files"},
        {"pytest.ini": b"\xff\xfe"},
        {"pytest.ini": "[pytest]\naddopts = 'open\ntestpaths = [ *\\"},
        {"pyproject.toml": "[tool.pytest"},
        {"pyproject.toml": "tool = 3"},
        {"pytest.toml": "pytest = 3"},
        {"conftest.py": "collect_ignore = ["},
    ],
)
def test_a_broken_config_leaves_the_defaults(tree, config):
    assert collected(tree({"test_a.py": "", "check_b.py": ""} | config)) == {"test_a.py"}


def test_a_project_inherits_the_settings_above_it_but_not_their_testpaths(tree):
    files = {"pytest.ini": CHECKS + "testpaths = tests", "sub/pyproject.toml": ""}
    codebase = tree(files | dict.fromkeys(["tests/check_a.py", "sub/check_b.py", "sub/test_c.py"], ""))
    assert collected(codebase) == {"tests/check_a.py", "sub/check_b.py"}
