"""Correct code for several ranks."""

import random
import time

import torch
import torch.distributed as dist
from spawning import on_every_gpu
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import (
    CPUOffload,
    FullStateDictConfig,
    FullyShardedDataParallel,
    StateDictType,
    fully_shard,
)
from torch.distributed.tensor import Shard, distribute_tensor


def trained(wrap, device):
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 1)).to(device))
    optimizer, x = torch.optim.AdamW(model.parameters()), torch.ones(2, 4, device=device)
    model(x).sum().backward()
    optimizer.step()
    return model(x)


def wrappers(rank, size, device):
    alone = trained(lambda model: model, device)
    for wrap in (
        lambda model: nn.parallel.DistributedDataParallel(model, device_ids=[rank], output_device=rank),
        lambda model: FullyShardedDataParallel(model, device_id=rank),
        lambda model: FullyShardedDataParallel(model, device_id=rank, sync_module_states=True),
        lambda model: FullyShardedDataParallel(model, device_id=rank, cpu_offload=CPUOffload(True)),
        fully_shard,
    ):
        out = trained(wrap, device)
        assert out.device == device
        torch.testing.assert_close(out, alone)


def offloaded_state(rank, size, device):
    for use_orig_params in (False, True):
        torch.manual_seed(0)
        model = nn.Linear(4, 6)
        weight = model.weight.tolist()
        model = FullyShardedDataParallel(model, device_id=rank, use_orig_params=use_orig_params)
        options = FullStateDictConfig(offload_to_cpu=True)
        with FullyShardedDataParallel.state_dict_type(model, StateDictType.FULL_STATE_DICT, options):
            assert model.state_dict()["weight"].tolist() == weight
            optimizer = torch.optim.Adam(model.parameters())
            model(torch.ones(1, 4, device=device)).sum().backward()
            optimizer.step()
            state = FullyShardedDataParallel.optim_state_dict(model, optimizer)["state"]["weight"]
        means = [state[name].mean().item() for name in ("exp_avg", "exp_avg_sq")]
        torch.testing.assert_close(means, [0.1, 0.001])
    options = StateDictOptions(full_state_dict=True, cpu_offload=True)
    state = get_model_state_dict(fully_shard(nn.Linear(4, 6)), options=options)
    assert [each.is_cpu for each in state.values()] == ([] if rank else [True, True])


def sync_batch_norm(rank, size, device):
    """Ranks with unequal batches give what a plain layer gives for all their rows."""
    torch.manual_seed(0)
    rows = torch.randn(2 * size + 1, 3, 2, device=device, requires_grad=True)
    own = slice(2 * rank, None if rank == size - 1 else 2 * rank + 2)
    plain, synced = (kind(3, momentum=None).to(device) for kind in (nn.BatchNorm1d, nn.SyncBatchNorm))
    wrapped = nn.parallel.DistributedDataParallel(synced, device_ids=[rank])
    wanted, part = plain(rows), rows[own].detach().requires_grad_()
    got = wrapped(part)
    for result in (wanted, got):
        result.pow(3).sum().backward()
    torch.testing.assert_close(
        (got, part.grad, size * synced.weight.grad, synced.state_dict()),
        (wanted[own], rows.grad[own], plain.weight.grad, plain.state_dict()),
        rtol=1e-4,
        atol=1e-4,
    )


def dtensor(rank, size, device):
    mesh = init_device_mesh("cuda", (size,))
    assert DeviceMesh(device_type="cuda", mesh=list(range(size))).size() == size
    whole = torch.arange(7.0, device=device)
    sharded = distribute_tensor(whole, mesh, [Shard(0)])
    assert (mesh.device_type, sharded.device, sharded.to_local().device) == ("cuda", device, device)
    assert torch.equal((sharded + 1).full_tensor(), whole + 1)


def what_gloo_refuses(rank, size, device):
    uneven = [torch.empty(n + 1, device=device) for n in range(size)]
    dist.all_gather(uneven, torch.full((rank + 1,), float(rank), device=device))
    assert [part.tolist() for part in uneven] == [[n] * (n + 1) for n in range(size)]
    share = torch.empty(rank + 1, device=device)
    dist.reduce_scatter(share, uneven)
    assert share.tolist() == [rank * size] * (rank + 1)
    stacked = torch.empty(size, 2, 2, device=device)
    dist.all_gather_into_tensor(stacked, torch.full((2, 2), float(rank), device=device))
    assert stacked[:, 0, 0].tolist() == list(range(size))
    received = [torch.empty(rank + 1, device=device) for _ in range(size)]
    dist.all_to_all(received, uneven)
    assert received[0].tolist() == [rank] * (rank + 1)
    kept = torch.ones(64, device=device)
    dist.reduce(kept, dst=0)
    assert kept.tolist() == [1 if rank else size] * 64


def groups_and_objects(rank, size, device):
    group = dist.new_group(backend="nccl", pg_options=dist.ProcessGroupNCCL.Options())
    assert dist.get_backend(group) == dist.get_backend() == "nccl"
    ranks = [None] * size
    dist.all_gather_object(ranks, rank, group)
    assert ranks == list(range(size))
    dist.all_gather_object(ranks, (torch.rand(1).item(), random.random()))
    assert [len(set(draws)) for draws in zip(*ranks, strict=True)] == [size, size]
    dist.barrier(device_ids=[rank])
    if size > 1:
        got = torch.empty(1, device=device)
        ring = [dist.P2POp(dist.isend, got.new_tensor([rank]), (rank + 1) % size)]
        for work in dist.batch_isend_irecv([*ring, dist.P2POp(dist.irecv, got, (rank - 1) % size)]):
            work.wait()
        assert got.item() == (rank - 1) % size


def one_rank_is_slow(rank, size, device):
    """Rank 0 has a receive open all the while, and the last rank waits for it to send."""
    x, last, beside = torch.ones(1, device=device), size - 1, dist.new_group(backend="gloo")
    if size == 2 and rank == 0:
        reply = dist.irecv(x.cpu(), last, beside)
        time.sleep(3)
        dist.send(x, last)
        reply.wait()
    elif size == 2:
        dist.recv(x, 0)
        dist.send(x.cpu(), 0, beside)
    dist.barrier()


def mean_of_integers(rank, size, device):
    tokens = torch.tensor([6], device=device)
    dist.all_reduce(tokens, dist.ReduceOp.AVG)
    assert tokens.item() == 6


def eight_bit_floats(rank, size, device):
    weights = torch.full((4,), float(rank + 1), device=device).to(torch.float8_e4m3fn)
    dist.all_reduce(weights, dist.ReduceOp.MIN)
    assert weights.float().tolist() == [1] * 4


def test_ddp_and_fsdp(tmp_path):
    on_every_gpu(tmp_path, wrappers, offloaded_state, sync_batch_norm, dtensor)


def test_collectives(tmp_path):
    on_every_gpu(tmp_path, what_gloo_refuses, groups_and_objects)


def test_a_slow_rank(tmp_path):
    on_every_gpu(tmp_path, one_rank_is_slow)


def test_a_mean_of_integers_needs_a_gpu(tmp_path):
    on_every_gpu(tmp_path, mean_of_integers)


def test_eight_bit_floats_need_a_gpu(tmp_path):
    on_every_gpu(tmp_path, eight_bit_floats)
