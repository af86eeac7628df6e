"""Runs the rows on this machine's GPUs, with nothing of ranksweep loaded, and prints where they differ."""

import argparse
import os
import re
import signal
import subprocess
import sys

import torch

from .row import SHARING, Outcome
from .rows import ROWS


def observe(name, seconds, shares=False):
    """Gives the outcome and the error output."""
    command = [sys.executable, "-m", f"{__package__}.rows", name]
    env = os.environ | ({SHARING: "1"} if shares else {})
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, env=env
    ) as process:
        try:
            said = process.communicate(timeout=seconds)[1]
        except subprocess.TimeoutExpired:
            return Outcome.HANGS, ""
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return Outcome.FAILS if process.returncode else Outcome.PASSES, said


def differs(row, seen, said):
    if row.real in (Outcome.UNDEFINED, Outcome.UNKNOWN):
        return False
    return seen is not row.real or not re.search(row.error, said)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--seconds", type=float, default=60, help="a row that takes longer hangs")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in ROWS]:
        parser.error(f"no such row: {', '.join(unknown)}")
    gpus = torch.cuda.device_count()
    print(f"PyTorch {torch.__version__}; GPUs: {gpus}", *([torch.cuda.get_device_name()] if gpus else ()))
    rows = {name: ROWS[name] for name in args.names or ROWS}
    fitting = {name: row for name, row in rows.items() if row.gpus <= gpus or (gpus and row.can_share)}
    different = 0
    for name, row in fitting.items():
        seen, said = observe(name, args.seconds, shares=row.gpus > gpus)
        name += ", on one GPU" * (row.gpus > gpus)
        if differs(row, seen, said):
            different += 1
            expected = f"{row.real} {row.error}".strip()
            print(f"DIFFERS  {name}: {seen}; expected: {expected} ({row.source})")
            print(*(f"    {line}" for line in said.splitlines()[-6:]), sep="\n", flush=True)
        else:
            print(f"{seen:8} {name}{'' if seen is row.real else f' ({row.real})'}", flush=True)
    print(f"{len(fitting)} run, {different} differ, {len(rows) - len(fitting)} need more GPUs")
    return int(different > 0)


if __name__ == "__main__":
    sys.exit(main())
