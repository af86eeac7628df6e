"""Whether ten times the tests cost at most ten times the time and memory.

    python -m benchmarks.many_tests [--tests 200]

Tiny JAX tests are checked at 1, 2 and 4 devices, in one file and in files of 20. One in ten fails on 4,
each on a line of its own. The check stops at the verdict. Exits with 1 on a miss.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.selection import Cost, check, compile_ranksweep, is_proportional

LIBRARY = """import jax


def rows_each(rows):
    return -(-rows // jax.device_count())
"""
TEST = """

def test_{number}():
    assert rows_each({rows}) * jax.device_count() == {rows}
"""


def measure(tests: int, per_file: int) -> Cost:
    failing = range(0, tests, 10)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "library.py").write_text(LIBRARY)
        for first in range(0, tests, per_file):
            numbers = range(first, min(first + per_file, tests))
            texts = (TEST.format(number=n, rows=4 * n + (2 if n in failing else 4)) for n in numbers)
            head = "import jax\nfrom library import rows_each\n"
            (root / f"test_from_{first}.py").write_text(head + "".join(texts))
        subprocess.run(["git", "init", "-q"], cwd=root, check=True)
        cost, text = check(root, ".", "--counts", "1,2,4", "--no-fix-search", "--python", sys.executable)
    report = json.loads(text)
    blamed = {test for finding in report["findings"] for test in finding["tests"]}
    if (len(report["tests"]), len(blamed)) != (tests, len(failing)):
        raise SystemExit(
            f"{len(blamed)} of {len(report['tests'])} tests are blamed, not {len(failing)} of {tests}"
        )
    print(f"  {tests} tests: {cost}", flush=True)
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=200, help="the smaller number")
    tests = parser.parse_args().tests
    compile_ranksweep()
    held = []
    for title, per_file in (("In one file", 10 * tests), ("In files of 20", 20)):
        print(title)
        held.append(is_proportional(measure(tests, per_file), measure(10 * tests, per_file)))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
