import os

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from model import mean_over_ranks, network


def work(rank, size, store):
    dist.init_process_group("gloo", store, rank=rank, world_size=size)
    values = torch.arange(24.0)
    assert mean_over_ranks(values[rank::size]) == values.mean()
    dist.destroy_process_group()


def test_network():
    assert network()(torch.ones(3, 4)).shape == (3, 1)


def test_mean_over_ranks(tmp_path):
    # A loop on a host without GPUs says how many ranks to start.
    size = torch.cuda.device_count() or int(os.environ["RANKS"])
    mp.spawn(work, args=(size, f"file://{tmp_path}/store"), nprocs=size)
