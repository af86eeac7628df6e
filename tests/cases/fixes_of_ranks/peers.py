import torch
import torch.distributed as dist


def from_left(x):
    edges = [torch.empty_like(x) for _ in range(dist.get_world_size())]
    dist.all_gather(edges, x)
    return edges[1 - dist.get_rank()]  # peer


def mean(x):
    dist.all_reduce(x)
    return x / 2  # divisor


def log_total(x):
    if dist.get_rank() < 2:
        dist.all_reduce(x)  # condition
        print(x)
    dist.barrier()
