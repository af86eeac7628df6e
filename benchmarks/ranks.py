"""What a sweep of PyTorch ranks costs, and how soon it reports a hang.

    python benchmarks/ranks.py [--runs 3]

A small DDP test is checked at the default counts, beside a loop of plain pytest with as many gloo ranks.
Memory is the peak, over all processes, of their proportional shares of it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from bot.policy import Policy

PROJECT = """
import os
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def work(rank, size, store, hangs):
    device = torch.device("cuda", rank) if torch.cuda.is_available() else torch.device("cpu")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store, rank=rank, world_size=size)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).to(device))
    for _ in range(6)[rank::size] if hangs else range(2):
        model(torch.ones(4, 8, device=device)).sum().backward()
    if hangs and size > 3:
        with open(os.environ["HUNG_AT"], "a") as log:
            print(time.time(), file=log)
    dist.barrier()
    dist.destroy_process_group()


def run(folder, hangs):
    size = torch.cuda.device_count() or int(os.environ["RANKS"])
    mp.spawn(work, args=(size, f"file://{folder}/store", hangs), nprocs=size)


def test_sound(tmp_path):
    run(tmp_path, hangs=False)


def test_hangs(tmp_path):
    run(tmp_path, hangs=True)
"""
CHECK = [sys.executable, "-I", "-m", "bot", "check", "--python", sys.executable]


def run(command: list[str], folder: Path, status: int = 0, **env: str) -> tuple[float, int]:
    """Seconds, and bytes at the peak."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, cwd=folder, env={**os.environ, **env}, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
    if process.returncode != status:
        sys.exit(f"{command} ended with {process.returncode}")
    return time.perf_counter() - start, peak


def measure(folder: Path) -> tuple[float, ...]:
    seconds, peak = run([*CHECK, "test_it.py::test_sound"], folder)
    plain = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "test_it.py::test_sound"]
    loop = [run(plain, folder, RANKS=str(count)) for count in Policy().counts]
    with tempfile.NamedTemporaryFile("r") as log:
        run([*CHECK, "test_it.py::test_hangs"], folder, status=1, HUNG_AT=log.name)
        delay = time.time() - min(map(float, log))
    return seconds, peak / 2**20, sum(each[0] for each in loop), max(each[1] for each in loop) / 2**20, delay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", OMP_NUM_THREADS="1", RANKSWEEP_CACHE="off")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "init", "--quiet", folder], check=True)
        Path(folder, "test_it.py").write_text(PROJECT)
        figures = [measure(Path(folder)) for _ in range(runs)]
    seconds, memory, loop_seconds, loop_memory, delay = map(statistics.median, zip(*figures, strict=True))
    print(f"check: {seconds:.1f} s, {memory:.0f} MiB; loop: {loop_seconds:.1f} s, {loop_memory:.0f} MiB")
    print(f"ratios: time x{seconds / loop_seconds:.2f}, memory x{memory / loop_memory:.2f}")
    print(f"from the start of the first hang to the report, confirmed: {delay:.1f} s")


if __name__ == "__main__":
    main()
