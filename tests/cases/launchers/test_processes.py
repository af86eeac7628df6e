import multiprocessing
import subprocess
import sys

import peers
import torch
import torch.distributed as dist
from torch.testing._internal.distributed._tensor.common_dtensor import DTensorTestBase, with_comms


def work(rank, size):
    dist.init_process_group("gloo", "tcp://127.0.0.1:29511", rank=rank, world_size=size)
    peers.check()


def run(size):
    ranks = [multiprocessing.Process(target=work, args=(rank, size)) for rank in range(size)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * size


def test_forked():
    run(torch.cuda.device_count())


class TestLiteralSize:
    world_size = 2

    def test_two(self):
        run(self.world_size)


def test_torchrun():
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=gpu", peers.__file__]
    subprocess.run(command, check=True, env={"PATH": "/usr/bin:/bin"})


class TestDTensor(DTensorTestBase):
    @property
    def world_size(self):
        return torch.cuda.device_count()

    @with_comms
    def test_with_comms(self):
        peers.check(self.device_type)
