import peers
import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def as_rank(rank, size, store, check):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    check(rank, size)
    dist.destroy_process_group()


def spawn(check, folder):
    size = torch.cuda.device_count()
    mp.spawn(as_rank, args=(size, folder / "store", check), nprocs=size)


def left(rank, size):
    assert peers.from_left(torch.tensor([rank])).item() == (rank - 1) % size


def mean(rank, size):
    assert peers.mean(torch.ones(1)).item() == 1


def log(rank, size):
    peers.log_total(torch.ones(1))


def test_left(tmp_path):
    spawn(left, tmp_path)


def test_mean(tmp_path):
    spawn(mean, tmp_path)


def test_log(tmp_path):
    spawn(log, tmp_path)
