"""Whether ten times the tests cost at most ten times the time and memory.

    python -m benchmarks.many_tests [--tests 200] [--per-file 20]

Tiny JAX tests are checked at 1, 2 and 4 devices, in one file and in files of 20. One in ten fails on 4,
each for a size of its own, which is in the test or among its parameters. The time to the verdict and that
of the search, which must verify a fix for each, are given apart. Memory is that of the largest process of
the whole check. Exits with 1 on a miss.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.selection import Cost, compile_ranksweep, is_proportional
from bot.analysis.cache import VARIABLE
from bot.policy import Policy
from bot.review import review
from bot.run.executor import LocalExecutor
from bot.selection.change import read_change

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
    """Of the verdict and of the search, which is all that follows the last run before an edit is tried."""
    verdict, searching = 0.0, False

    def note(progress: str) -> None:
        nonlocal verdict, searching
        searching |= progress.startswith("trying an edit")
        verdict = verdict if searching else time.perf_counter() - started

    with tempfile.TemporaryDirectory() as scratch:
        root, policy = Path(scratch).resolve(), Policy(counts=(1, 2, 4))
        generate(root, tests, per_file)
        started = time.perf_counter()
        with LocalExecutor(Path(sys.executable), policy, note) as executor:
            report = review(read_change(root, root, ["."], None, policy), policy, executor)
        search = time.perf_counter() - started - verdict
    peak = (
        max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        / 1024
    )
    failing = len(range(0, tests, 10))
    fixed = sum(bool(each.fix and each.fix.verified) for each in report.findings)
    if (len(report.tests), fixed) != (tests, failing):
        raise SystemExit(f"{fixed} verified fixes in {len(report.tests)} tests, not {failing} in {tests}")
    print(
        f"  {tests} tests: {verdict:.1f} s to the verdict, {search:.1f} s for {fixed} fixes, {peak:.0f} MiB"
    )
    return Cost(verdict, peak), Cost(search, peak)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=200, help="the smaller number")
    parser.add_argument("--per-file", type=int, help="only this layout")
    options = parser.parse_args()
    sizes = options.tests, 10 * options.tests
    os.environ[VARIABLE] = "off"
    compile_ranksweep()
    held = []
    for per_file in [options.per_file] if options.per_file else [sizes[1], 20]:
        print("In one file" if per_file >= sizes[1] else f"In files of {per_file}", flush=True)
        # A process for each, since peak memory only ever grows.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            costs = [*pool.map(measure, sizes, [per_file] * 2)]
        for part, small, large in zip(("the verdict", "the search"), *costs, strict=True):
            print(f"  {part},", end="")
            held.append(is_proportional(small, large))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
