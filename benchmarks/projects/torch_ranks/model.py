import torch
import torch.distributed as dist


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))


def mean_over_ranks(values):
    total = torch.stack([values.sum(), values.new_tensor(values.numel())])
    dist.all_reduce(total)
    return total[0] / total[1]


def describe(model):
    return f"{len(model)} layers"
