"""Whether selection by function would leave out a test that really runs the function.

    python -m benchmarks.selection_misses CHECKOUT TEST_PATH --python PATH [--seconds 60]

Plain pytest runs a sample of the tests in random order, for that long, and a profiler notes what each calls.
Every pair of a test and a function that it called must be one that selection knows. Exits with 1 if not.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bot.analysis.codebase import Codebase
from bot.analysis.projects import Projects
from bot.selection.entries import PytestEntry
from bot.selection.history import names_by_line
from bot.selection.reach.tests import Reach

PLUGIN = """
import json, os, random, sys, threading, time
import pytest

called = set()

def note(frame, event, argument):
    if event == "call":
        called.add(frame.f_code)

def pytest_collection_modifyitems(items):
    global end
    random.Random(0).shuffle(items)
    items[:] = {{each.nodeid.partition("[")[0]: each for each in items}}.values()
    end = time.monotonic() + {seconds}

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    called.clear()
    threading.setprofile(note)
    sys.setprofile(note)
    yield
    sys.setprofile(None)
    own = (code for code in called.copy() if code.co_flags & 1 and code.co_filename.startswith({root!r}))
    places = [(os.path.relpath(code.co_filename, {root!r}), code.co_firstlineno) for code in own]
    # As the probe does, it knows a test by where it is defined.
    file, line, _ = item.reportinfo()
    test = [os.path.relpath(item.path, {root!r}), (line or 0) + 1 if str(file) == str(item.path) else 0]
    with open({log!r}, "a") as log:
        print(json.dumps([test, places]), file=log)
    if time.monotonic() > end:
        os._exit(0)
"""


def calls_by_test(root, python, tests, seconds):
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "calls")).touch()
        Path(folder, "noting_calls.py").write_text(
            PLUGIN.format(root=f"{root}/", log=str(log), seconds=seconds)
        )
        command = [
            python,
            "-m",
            "pytest",
            "-p",
            "noting_calls",
            "-o",
            "addopts=",
            "--continue-on-collection-errors",
        ]
        env = {**os.environ, "PYTHONPATH": f"{folder}:{root}/src"}
        subprocess.run([*command, tests], cwd=root, env=env, stdout=subprocess.DEVNULL)
        return [json.loads(line) for line in log.read_text().splitlines()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("tests")
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    head = Codebase(options.checkout)
    seen = calls_by_test(head.root, options.python.absolute(), options.tests, options.seconds)
    pairs = {
        ((test[0], tuple(head.shared(names_by_line, test[0]).get(test[1], "").split("."))), path, name)
        for test, places in seen
        for path, line in places
        if path in head.sources and (name := head.shared(names_by_line, path).get(line))
    }
    changed = {
        path: {name for _, each, name in pairs if each == path} for path in {each[1] for each in pairs}
    }
    entries = [PytestEntry(path) for path in {test[0] for test, _ in seen}]
    reach = Reach(head.shared(Projects), entries, changed)
    missed = Counter((path, name) for test, path, name in pairs if not reach.may_run(test, path, name))
    for (path, name), tests in missed.most_common(20):
        print(f"  {name} in {path}: {tests} tests")
    functions = sum(map(len, changed.values()))
    print(f"{len(seen)} tests, {functions} functions: {missed.total()} of {len(pairs)} pairs missed")
    return int(bool(missed) or not pairs)


if __name__ == "__main__":
    sys.exit(main())
