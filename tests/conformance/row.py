"""A small program, the outcome that real GPUs give it, and the source for that."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import torch.distributed as dist
import torch.multiprocessing as mp

SHARING = "CONFORMANCE_SHARES_A_GPU"


class Outcome(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    HANGS = "hangs"
    # NCCL forbids it, and does not say what happens. The simulation must report it.
    UNDEFINED = "undefined"
    # It depends on versions, sizes or timing. The simulation must ask for a GPU.
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Row:
    program: Callable[[int, int], None]
    real: Outcome
    source: str
    ranks: int
    gpus: int
    # A pattern for the error of real GPUs, and one for what ranksweep says.
    error: str
    reported: str
    # Whether it shows the same when all ranks are on one GPU.
    can_share: bool = False

    def launch(self):
        with tempfile.TemporaryDirectory() as folder:
            mp.spawn(_rank, args=(self.program, self.ranks, f"file://{folder}/store"), nprocs=self.ranks)


ROWS: dict[str, Row] = {}


def row(real, source, ranks=2, gpus=None, error="", reported=None):
    """`gpus` is given if it matters that they are different ones."""

    def register(program):
        needed, said = ranks if gpus is None else gpus, error if reported is None else reported
        ROWS[program.__name__] = Row(program, Outcome(real), source, ranks, needed, error, said, gpus is None)
        return program

    return register


def _rank(rank, program, size, store):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), STORE=store)
    if SHARING in os.environ:
        # NCCL refuses two ranks on one GPU only if it takes them to be on one host.
        os.environ.update(LOCAL_RANK="0", NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo")
    program(rank, size)
    if dist.is_initialized():
        dist.destroy_process_group()


def join(backend="nccl", **options):
    place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    dist.init_process_group(backend, os.environ["STORE"], **place, **options)
