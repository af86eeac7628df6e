"""The fault run in full: 1,000 deliveries to three workers that are killed, under a GitHub that fails.

    python -m benchmarks.faults [--database sqlite|postgresql] [--seed 1] [--deliveries 1000] [--canned]

It ends with status 1, and keeps the log and the database, if any pull request is left wrong.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bot.service.local import run_review
from tests.service.canned import canned_review
from tests.service.fault_run.run import fault_run
from tests.service.postgres import running_postgres


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--database", choices=("sqlite", "postgresql"), default="sqlite")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--deliveries", type=int, default=1000)
    parser.add_argument("--canned", action="store_true", help="take each report from its commit")
    options = parser.parse_args()
    folder, start = Path(tempfile.mkdtemp(prefix="faults-")), time.monotonic()
    with ExitStack() as stack:
        url = f"sqlite:///{folder / 'jobs.db'}"
        if options.database == "postgresql":
            url = stack.enter_context(running_postgres())()
        pulls = kills = max(options.deliveries // 25, 1)
        reviewer = canned_review if options.canned else run_review
        result = fault_run(folder / "github", url, options.seed, options.deliveries, pulls, kills, reviewer)
    seconds, load = time.monotonic() - start, os.getloadavg()[1]
    print(f"{options.database}, seed {options.seed}: {seconds:.0f} s, load average {load:.1f}")
    print(", ".join(f"{name}: {count}" for name, count in sorted(result.counts.items())))
    if result.problems:
        print(*result.problems, f"See {folder}", sep="\n")
        return 1
    print("Every pull request is right.")
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
