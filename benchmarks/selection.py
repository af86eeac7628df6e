"""What selection and the rules cost for a 20-file pull request, in repositories of 500 and 5,000 files.

    python -m benchmarks.selection [--runs 5]

Each run is a process of its own, `ranksweep check --static-only`, which selects test files and runs none.
The pull request is checked with an empty cache, and then with what the checks before have left in it.
Exits with 1 if a warm check takes 2 s or more, or ten times the files cost over ten times as much.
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
from benchmarks.large_repository import generate, push
from bot.analysis.cache import VARIABLE
from bot.analysis.git import git, git_names

SIZES = (500, 5000)
LIMIT_SECONDS = 2
COLD, PUSH, RERUN, LARGE_PUSH = STEPS = ("cold", "a push to 5 files", "the same again", "a push to all 20")


class Cost(NamedTuple):
    seconds: float
    # Of the largest single process.
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB"


def check(folder: Path, *arguments: str, cache: str | None = None) -> tuple[Cost, bytes]:
    """What `ranksweep check` costs, and its JSON report."""
    started = time.perf_counter()
    command = [sys.executable, "-P", "-m", "bot", "check", "--format", "json", *arguments]
    env = {VARIABLE: "off", **os.environ} | ({VARIABLE: cache} if cache else {})
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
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


def commits(root: Path) -> dict[str, str]:
    """Adds the pushes, and gives the commit of each step."""
    # The first is the most imported module.
    changed = git_names(root, "diff", "-z", "--name-only", "HEAD^")
    git(root, "tag", "base", "HEAD^")
    push(root, changed[::4])
    push(root, changed)
    pull, small, large = git(root, "rev-parse", "HEAD~2", "HEAD^", "HEAD").decode().split()
    return {COLD: pull, PUSH: small, RERUN: small, LARGE_PUSH: large}


def cost_at(root: Path, commit: str, cache: str) -> Cost:
    git(root, "checkout", "-q", commit)
    cost, report = check(root, "--static-only", "--base", "base", cache=cache)
    if [finding["kind"] for finding in json.loads(report)["findings"]] != ["dropped-tokens"]:
        raise SystemExit(f"the planted fault was not the one finding: {report.decode()}")
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    compile_ranksweep()
    costs: dict[tuple[str, int], list[Cost]] = {(step, size): [] for step in STEPS for size in SIZES}
    with tempfile.TemporaryDirectory() as scratch:
        for size in SIZES:
            # A child's peak memory starts from its parent's.
            code = f"import {generate.__module__} as m; m.generate(m.Path({scratch!r}, '{size}'), {size})"
            subprocess.run([sys.executable, "-c", code], check=True)
        steps = {size: commits(Path(scratch, str(size))) for size in SIZES}
        for size in SIZES * runs:
            cache = tempfile.mkdtemp(dir=scratch)
            for step, commit in steps[size].items():
                costs[step, size].append(cost_at(Path(scratch, str(size)), commit, cache))
    median = {key: Cost(*map(statistics.median, zip(*each, strict=True))) for key, each in costs.items()}
    holds = all(median[step, SIZES[1]].seconds < LIMIT_SECONDS for step in STEPS if step != COLD)
    for step in STEPS:
        small, large = (median[step, size] for size in SIZES)
        print(f"{step}\n  {SIZES[0]} files: {small}\n  {SIZES[1]} files: {large}")
        holds &= is_proportional(small, large)
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
