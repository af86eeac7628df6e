"""What recording, replay and comparison add to a sweep.

    python benchmarks/recording.py [--pairs 3] [--python PATH] [TEST_FILE ...]

Each file is swept at the default counts with and without them, in alternating order, and the ratios of the
pairs are printed. Without files, the projects in tests/cases are used; nearly all that they do is recorded.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bot.analysis.codebase import Codebase
from bot.analysis.git import find_root
from bot.diagnose.examine import detect
from bot.model import Status
from bot.policy import Policy
from bot.run.executor import LocalExecutor
from bot.run.requests import Budget, Mode, requests_for
from bot.run.topology import plain
from bot.selection.select import select_named

CASES = Path(__file__).parents[1] / "tests" / "cases"
DEFAULT_FILES = ("values/test_faulty.py", "values/test_sound.py", "replay/test_shares.py")


def sweep(file: Path, python: Path, record: bool) -> float:
    head, policy = Codebase(find_root(file.parent)), Policy(budget=3600)
    entries, topologies = (
        select_named(head, [str(file)], file.parent, policy).entries,
        plain(policy.all_counts),
    )
    requests = requests_for(entries, dict.fromkeys(topologies), head, Mode.RECORDED if record else Mode.PLAIN)
    start = time.perf_counter()
    with LocalExecutor(python, policy, lambda text: None) as executor:
        grid = executor.run(requests, Budget("", policy.budget))
    detect(grid, entries, topologies, head)
    spent = time.perf_counter() - start
    if not any(result.status is Status.PASSED for result in grid.results):
        sys.exit(f"no test of {file} passed, so there is nothing to time")
    return spent


def measure(file: Path, python: Path, pairs: int) -> None:
    walls, unrecorded = [], []
    for pair in range(pairs):
        spent = {record: sweep(file, python, record) for record in (pair % 2 == 0, pair % 2 != 0)}
        walls.append(spent[True] / spent[False])
        unrecorded.append(spent[False])
    print(
        f"{file.name}: plain {statistics.median(unrecorded):.1f} s; recorded x{statistics.median(walls):.2f} "
        f"({min(walls):.2f} to {max(walls):.2f})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--python", type=Path, default=Path(sys.executable))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = [file.absolute() for file in options.files]
        if not files:
            shutil.copytree(CASES, folder, dirs_exist_ok=True)
            files = [Path(folder, name) for name in DEFAULT_FILES]
            for project in {file.parent for file in files}:
                subprocess.run(["git", "init", "--quiet", project], check=True)
            # Plugins that a project would not have would pad the plain run.
            os.environ.update(OUTSIDE=folder, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        for file in files:
            measure(file, options.python.absolute(), options.pairs)


if __name__ == "__main__":
    main()
