import torch
import torch.distributed as dist


def check(device="cpu"):
    rows = torch.ones(4, device=device)
    assert len(rows) % dist.get_world_size() == 0
    dist.all_reduce(rows)


def share(items, rank, world_size):
    return items[rank::world_size]


if __name__ == "__main__":
    dist.init_process_group("gloo")
    check()
