"""Whether running every test that loads a change finds more than selection by function does.

    python -m benchmarks.by_file CHECKOUT --python PATH [--base HEAD~1] [--budget 1800]

Reviews the change in both ways, with one cache. Exits with 1 if only the second has an error or a warning.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from bot.model import Level, Report
from bot.policy import Policy
from bot.review import review
from bot.run.collector import OUT_OF_TIME
from bot.run.executor import LocalExecutor
from bot.selection.change import read_change


def reviewed(options: argparse.Namespace, by_function: bool) -> Report:
    root, policy, start = options.checkout.resolve(), Policy(budget=options.budget, fix_budget=0), time.time()
    change = read_change(root, root, [], options.base, policy, by_function)
    with LocalExecutor(options.python.absolute(), policy, len) as executor:
        report = review(change, policy, executor)
    cut = sum(OUT_OF_TIME in each.why for each in report.unchecked)
    print(f"by {'function' if by_function else 'file'}: {time.time() - start:.0f} s")
    print(f"  {len(report.tests)} tests, {len(report.findings)} findings, {cut} cut short", flush=True)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--base", default="HEAD~1")
    parser.add_argument("--budget", type=int, default=Policy().budget)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RANKSWEEP_CACHE"] = cache
        known = {(each.kind, each.path, each.line) for each in reviewed(options, by_function=True).findings}
        found = reviewed(options, by_function=False).findings
    more = [each for each in found if (each.kind, each.path, each.line) not in known]
    for each in more:
        print(f"  only by file: {each.level} {each.kind} at {each.path}:{each.line}: {each.message}")
    return int(any(each.level is not Level.NOTE for each in more))


if __name__ == "__main__":
    sys.exit(main())
