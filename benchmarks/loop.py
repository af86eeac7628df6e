"""`ranksweep check` beside the baseline: a shell loop of plain pytest over the same counts on the same cores.

    python -m benchmarks.loop [--pairs 3] [--python PATH] [TEST_FILE ...]

The two are run in turn, each first in every other pair. The check starts with an empty cache and stops at
the verdict. Its counts are 1, 2, 4 and 8 and the probe at 3; the ratio to a loop without that is given too.
A push is then checked with the cache as the check left it, and where there are findings the search for
fixes is timed. The push adds a comment to the test file; in the projects of benchmarks/projects, the
default, it edits a function that no test calls. Exits with 1 if one of those misses its target.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.selection import check, compile_ranksweep
from bot.analysis.git import find_root
from bot.policy import Policy
from bot.render.early import from_json

# How many times as fast as the loop each must be.
TARGETS = {"jax_shares": 3, "jax_training": 3, "torch_ranks": 2}
PUSH_TARGET = 10


def loop(file: Path, python: Path, counts: tuple[int, ...]) -> float:
    pytest = shlex.join([str(python), "-m", "pytest", "-q", "-p", "no:cacheprovider", str(file)])
    script = f"""for n in {" ".join(map(str, counts))}; do
        RANKS=$n XLA_FLAGS=--xla_force_host_platform_device_count=$n {pytest} | tail -1
    done"""
    start = time.perf_counter()
    endings = subprocess.check_output(script, shell=True, cwd=find_root(file.parent), text=True)
    if endings.count(" passed") != len(counts):
        sys.exit(f"plain pytest ran nothing:\n{endings}")
    return time.perf_counter() - start


def checked(file: Path, python: Path, *options: str) -> tuple[float, bool]:
    """Seconds, and whether there are findings."""
    cost, text = check(find_root(file.parent), str(file), "--python", str(python), *options)
    report = json.loads(text)
    if report["verdict"] == "could-not-check":
        sys.exit(f"the check ran nothing: {report['unchecked']}")
    return cost.seconds, bool(report["findings"])


def cold_check(file: Path, python: Path) -> dict[str, float]:
    """The seconds to the report and, if one was told before that, to the first finding."""
    command = [sys.executable, "-P", "-m", "bot", "check", str(file), "--python", str(python)]
    command += ["--no-fix-search", "--format", "json"]
    seconds, start = {}, time.perf_counter()
    with subprocess.Popen(
        command, cwd=find_root(file.parent), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as run:
        for _ in filter(from_json, run.stderr):
            seconds.setdefault("first finding", time.perf_counter() - start)
    if run.returncode not in (0, 1):
        sys.exit(f"the check ended with status {run.returncode}")
    return {"check": time.perf_counter() - start, **seconds}


@contextmanager
def pushed(file: Path, own: bool) -> Iterator[None]:
    edited = file.with_name("model.py") if own else file
    before = edited.read_bytes()
    edited.write_bytes(
        before.replace(b'return f"{len', b'return f"has {len') if own else b"# Pushed.\n" + before
    )
    try:
        yield
    finally:
        edited.write_bytes(before)


def pair(file: Path, python: Path, loop_first: bool, own: bool) -> dict[str, float]:
    policy, seconds = Policy(), {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RANKSWEEP_CACHE"] = cache
        for name in ("loop", "check") if loop_first else ("check", "loop"):
            if name == "loop":
                seconds["loop without 3"] = loop(file, python, policy.counts)
                seconds[name] = seconds["loop without 3"] + loop(file, python, policy.probes)
            else:
                seconds |= cold_check(file, python)
        with pushed(file, own):
            seconds["push"], has_findings = checked(file, python, "--no-fix-search")
            if has_findings:
                seconds["fixes"] = checked(file, python)[0] - seconds["push"]
    return seconds


def measure(file: Path, python: Path, pairs: int, target: int | None) -> bool:
    figures = defaultdict(list)
    for number in range(pairs):
        for name, seconds in pair(file, python, number % 2 == 0, own=bool(target)).items():
            figures[name].append(seconds)
    print(file.parent.name if target else file.name)
    for name, seconds in figures.items():
        print(f"  {name}: {statistics.median(seconds):.1f} s")

    def speed(own: str, base: str = "loop") -> float:
        ratios = [theirs / ours for theirs, ours in zip(figures[base], figures[own], strict=True)]
        median = statistics.median(ratios)
        print(f"  {own} against {base}: {median:.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f})")
        return median

    first, again, _ = speed("check"), speed("push"), speed("check", "loop without 3")
    print(f"  the check costs {len(Policy().all_counts) / first:.2f} plain runs", flush=True)
    if told := figures.get("first finding"):
        plain = statistics.median(figures["loop"]) / len(Policy().all_counts)
        print(f"  its first finding comes after {statistics.median(told) / plain:.2f} plain runs", flush=True)
    return not target or (first >= target and again >= PUSH_TARGET)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--python", type=Path, default=Path(sys.executable))
    options = parser.parse_args()
    python = options.python.absolute()
    compile_ranksweep()
    # Either would only slow the loop, which starts more interpreters.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if options.files:
        return int(not all(measure(file.absolute(), python, options.pairs, None) for file in options.files))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    held = []
    for name, target in TARGETS.items():
        with tempfile.TemporaryDirectory() as scratch:
            root = shutil.copytree(Path(__file__).with_name("projects") / name, Path(scratch, name))
            (root / ".gitignore").write_text("__pycache__\n")
            subprocess.run(["git", "init", "--quiet", root], check=True)
            # Once unmeasured, for the file system's cache.
            loop(root / "test_model.py", python, (1,))
            held.append(measure(root / "test_model.py", python, options.pairs, target))
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
