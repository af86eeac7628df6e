"""What selection and the rules cost for a 20-file pull request, in repositories of 500 and 5,000 files.

    python -m benchmarks.selection [--runs 5]

Each run is a process of its own, `ranksweep check --static-only`, which selects the tests and then runs none.
Exits with 1 if the median takes 2 s or more, or ten times the files cost over ten times the time or memory.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import bot
from benchmarks.large_repository import generate

SIZES = (500, 5000)
LIMIT_SECONDS = 2


class Cost(NamedTuple):
    seconds: float
    # Of the largest single process.
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB"


def check(folder: Path, *arguments: str) -> tuple[Cost, bytes]:
    """What `ranksweep check` costs, and its JSON report."""
    started = time.perf_counter()
    command = [sys.executable, "-P", "-m", "bot", "check", "--format", "json", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        report = process.stdout.read() if process.stdout else b""
        usage = os.wait4(process.pid, 0)[2]
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024), report


def compile_ranksweep() -> None:
    """As an installer does. With PYTHONDONTWRITEBYTECODE set, a checkout is compiled anew by every run."""
    compileall.compile_dir(Path(bot.__file__).parent, quiet=1)


def is_proportional(small: Cost, large: Cost) -> bool:
    ratios = large.seconds / small.seconds, large.mebibytes / small.mebibytes
    print("  ten times as many: {:.1f} times the time, {:.1f} times the memory".format(*ratios), flush=True)
    return max(ratios) <= 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    compile_ranksweep()
    costs: dict[int, list[Cost]] = {size: [] for size in SIZES}
    with tempfile.TemporaryDirectory() as scratch:
        for size in SIZES:
            # A child's peak memory starts from its parent's.
            code = f"import {generate.__module__} as m; m.generate(m.Path({scratch!r}, '{size}'), {size})"
            subprocess.run([sys.executable, "-c", code], check=True)
        # The first round warms the file system's cache.
        for size in SIZES * (runs + 1):
            cost, report = check(Path(scratch, str(size)), "--static-only", "--base", "HEAD^")
            if [finding["kind"] for finding in json.loads(report)["findings"]] != ["dropped-tokens"]:
                raise SystemExit(f"the planted fault was not the one finding: {report.decode()}")
            costs[size].append(cost)
    small, large = (Cost(*map(statistics.median, zip(*costs[size][1:], strict=True))) for size in SIZES)
    print(f"{SIZES[0]} files: {small}\n{SIZES[1]} files: {large}")
    return int(not is_proportional(small, large) or large.seconds >= LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
