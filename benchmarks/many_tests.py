"""Whether ten times the tests cost at most ten times the time and memory.

    python -m benchmarks.many_tests [--tests 200]

Tiny JAX tests are checked at 1, 2 and 4 devices, in one file and in files of 20. One in ten fails on 4,
each for a size of its own, which is in the test or among its parameters. One check stops at the verdict, and
a second goes on to verify a fix for each; the difference is the search. Exits with 1 on a miss.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.selection import Cost, check, compile_ranksweep, is_proportional

LIBRARY = """import jax


def shares(rows):
    return rows.reshape(jax.device_count(), -1)
"""
HEAD = "import jax\nimport numpy as np\nimport pytest\nfrom library import shares\n"
TEST = """

def test_{number}():
    rows = np.ones({rows})
    assert shares(rows).sum() == len(rows)
"""
PARAMETRIZED = """

@pytest.mark.parametrize("rows", [{rows}])
def test_{number}(rows):
    assert shares(np.ones(rows)).sum() == rows
"""


def generate(root: Path, tests: int, per_file: int) -> None:
    (root / "library.py").write_text(LIBRARY)
    for first in range(0, tests, per_file):
        texts = (
            (TEST if n % 20 else PARAMETRIZED).format(number=n, rows=4 * (n % 50) + (4 if n % 10 else 2))
            for n in range(first, min(first + per_file, tests))
        )
        (root / f"test_from_{first}.py").write_text(HEAD + "".join(texts))
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)


def measure(tests: int, per_file: int) -> tuple[Cost, Cost]:
    """Of the verdict and of the search. The search's memory is that of the whole check."""
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch), tests, per_file)
        arguments = (".", "--counts", "1,2,4", "--python", sys.executable)
        verdict, _ = check(Path(scratch), *arguments, "--no-fix-search")
        whole, text = check(Path(scratch), *arguments)
    report, failing = json.loads(text), len(range(0, tests, 10))
    fixed = sum(bool(each["fix"] and each["fix"]["verified"]) for each in report["findings"])
    if (len(report["tests"]), fixed) != (tests, failing):
        raise SystemExit(f"{fixed} verified fixes in {len(report['tests'])} tests, not {failing} in {tests}")
    search = Cost(whole.seconds - verdict.seconds, whole.mebibytes)
    print(f"  {tests} tests: the verdict {verdict}; the search for {fixed} fixes {search}", flush=True)
    return verdict, search


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=200, help="the smaller number")
    tests = parser.parse_args().tests
    compile_ranksweep()
    held = []
    for title, per_file in (("In one file", 10 * tests), ("In files of 20", 20)):
        print(title)
        costs = measure(tests, per_file), measure(10 * tests, per_file)
        for part, small, large in zip(("the verdict", "the search"), *costs, strict=True):
            print(f"  {part},", end="")
            held.append(is_proportional(small, large))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
