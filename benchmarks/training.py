"""What `ranksweep run` takes on a launch line, and how much of that is the judging of its training.

    python -m benchmarks.training [--pairs 3]
    python -m benchmarks.training [--pairs 3] --project FOLDER -- [OPTIONS OF RUN] -- LAUNCH LINE

Each pair runs the same topologies with `compare_training` on and off, each first in every other pair. Memory
is the peak, over all processes, of their proportional shares of it. By default it measures a script of its
own, with 8 thousand parameters and with 100 million. Exits with 1 if a figure misses its target.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.ranks import run
from benchmarks.selection import compile_ranksweep

# What judging may add, and what a whole run of a small model may take.
MAX_TIME_RATIO, MAX_MEMORY_RATIO = 1.5, 1.2
MAX_SECONDS, MAX_BYTES = 60, 3e9
SMALL = ["--hosts", "1,2", "--", "torchrun", "train.py", "64", "2"]
LARGE = ["--counts", "1,2,4", "--", "torchrun", "train.py", "2048", "24"]


def once(project: Path, arguments: Sequence[str], judges: bool) -> tuple[float, int]:
    with tempfile.NamedTemporaryFile("w") as config:
        print(f"compare_training: {judges}\ntest_timeout: 600", file=config, flush=True)
        return run([sys.executable, "-I", "-m", "bot", "run", "--config", config.name, *arguments], project)


def measure(title: str, project: Path, arguments: Sequence[str], pairs: int, is_small: bool = True) -> bool:
    found = [
        {judges: once(project, arguments, judges) for judges in ((True, False) if at % 2 else (False, True))}
        for at in range(pairs)
    ]
    seconds, memory = (statistics.median(each[True][at] for each in found) for at in (0, 1))
    longer, larger = (statistics.median(each[True][at] / each[False][at] for each in found) for at in (0, 1))
    print(
        f"{title}: {seconds:.1f} s, {memory / 1e9:.2f} GB; judging: time x{longer:.2f}, memory x{larger:.2f}"
    )
    is_light = not is_small or (seconds < MAX_SECONDS and memory < MAX_BYTES)
    return is_light and longer < MAX_TIME_RATIO and larger < MAX_MEMORY_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--project", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    compile_ranksweep()
    os.environ["RANKSWEEP_CACHE"] = "off"
    if options.project:
        return int(not measure(options.project.name, options.project, options.arguments[1:], options.pairs))
    with tempfile.TemporaryDirectory() as scratch:
        root = shutil.copytree(
            Path(__file__).with_name("projects") / "torch_script", Path(scratch, "project")
        )
        subprocess.run(["git", "init", "--quiet", root], check=True)
        python = ["--python", sys.executable]
        small = measure("8 thousand parameters", root, [*python, *SMALL], options.pairs)
        large = measure("100 million parameters", root, [*python, *LARGE], options.pairs, is_small=False)
    return int(not (small and large))


if __name__ == "__main__":
    sys.exit(main())
