import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def train(rank, size, store):
    device = torch.device("cuda", rank)  # device
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=size)
    dist.all_gather_object([None] * size, torch.ones(1, device=device).item())
    dist.destroy_process_group()


def test_train(tmp_path):
    size = torch.cuda.device_count()
    mp.spawn(train, args=(size, tmp_path / "store"), nprocs=size)
