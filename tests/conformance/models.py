"""What wrappers, autocast and defaults do to a model's tensors."""

import io

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from .nccl import bound, filled, own_device
from .row import row


class Counting(nn.Linear):
    def forward(self, batch):
        dist.all_reduce(batch["count"])
        return super().forward(batch["x"]) / batch["count"]


@row("passes", "torch/distributed/utils.py: _to_kwargs")
def wrappers_move_the_inputs(rank, size):
    bound()
    ddp = DistributedDataParallel(Counting(2, 2).cuda(), [own_device()])
    ddp.register_comm_hook(None, bf16_compress_hook)
    assert ddp.device_ids == [own_device().index]
    for model in ddp, FullyShardedDataParallel(Counting(2, 2).cuda()), fully_shard(Counting(2, 2)):
        batch = {"x": torch.ones(2), "count": torch.ones(1)}
        model(batch).sum().backward()
        assert batch["count"].item() == 1


@row("passes", "PyTorch's notes on autocast: CUDA ops that can autocast to float32", ranks=1)
def autocast_sums_in_float32(rank, size):
    bound()
    x = filled(1).view(2, 2).requires_grad_()
    with torch.autocast("cuda", torch.bfloat16):
        y = x @ x
        exact = [y.sum(), y.softmax(0), y**2, 1 / y, y.logsumexp(0), y.norm(), nn.functional.normalize(y)]
        exact += [nn.functional.layer_norm(y, [2]), checkpoint(torch.exp, y, use_reentrant=False)]
        half = [y, y.mean(), y.sum(dtype=torch.bfloat16), y * 2]
    exact[-1].sum().backward()
    assert {each.dtype for each in exact} == {torch.float32}
    assert {each.dtype for each in [*half, y.sum()]} == {torch.bfloat16}


@row("passes", "torch/csrc/tensor/python_tensor.cpp: py_set_default_tensor_type", ranks=1)
def a_default_tensor_type_sets_the_device(rank, size):
    bound()
    torch.set_default_tensor_type(torch.cuda.HalfTensor)
    dist.all_reduce(x := torch.ones(2))
    torch.set_default_tensor_type("torch.FloatTensor")
    assert (x.dtype, x.is_cuda, torch.ones(2).is_cuda) == (torch.float16, True, False)


@row("fails", "torch/serialization.py: location_tag", gpus=2, error="on the same device")
def a_gathered_object_keeps_its_devices(rank, size):
    bound()
    parts = [None] * size
    dist.all_gather_object(parts, filled(rank))
    assert torch.cat([part.to(own_device()) for part in parts]).sum() == 4
    torch.cat(parts)


@row("passes", "torch/serialization.py: load", ranks=1)
def a_checkpoint_goes_where_it_was_or_is_told(rank, size):
    def reloaded(tensor, **options):
        torch.save(tensor, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), **options)

    assert reloaded(filled(1)).is_cuda and not reloaded(filled(1), map_location="cpu").is_cuda
    assert reloaded(torch.ones(1), map_location=lambda storage, location: storage.cuda(0)).is_cuda
