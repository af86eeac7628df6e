"""The default backend, NCCL's order, and what it refuses."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

from .cuda import C10D, DUPLICATE, sums_on
from .row import join, row

GROUP = "torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp"
P2P = "NCCL's user guide: Point-to-point communication"


def own_device():
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]))


def bound(**options):
    torch.cuda.set_device(own_device())
    join(**options)


def eager():
    bound(device_id=own_device())


def filled(value, size=4):
    return torch.full((size,), float(value), device="cuda")


def ring(rank, size, first, second):
    ends = {dist.isend: (filled(rank), (rank + 1) % size), dist.irecv: (filled(-1), (rank - 1) % size)}
    for work in [start(*ends[start]) for start in (first, second)]:
        work.wait()
    assert ends[dist.irecv][0][0].item() == (rank - 1) % size


def ordered_ring(rank, size):
    ring(rank, size, *((dist.irecv, dist.isend) if rank else (dist.isend, dist.irecv)))


@row("fails", f"{C10D}: BackendConfig", error=DUPLICATE, reported='a bare "cuda"', gpus=2)
def the_default_backend_is_nccl(rank, size):
    join(None)
    sums_on("cuda", size)


@row("passes", f"{C10D}: BackendConfig; {GROUP}: allgather")
def the_default_backend_gathers_unequal_sizes(rank, size):
    join(None)
    torch.cuda.set_device(own_device())
    parts = [filled(-1, each + 1) for each in range(size)]
    dist.all_gather(parts, filled(rank, rank + 1))
    assert [part.tolist() for part in parts] == [[0], [1, 1]]


@row("fails", f"{C10D}: _get_object_coll_device", error=DUPLICATE, reported="broadcast_object_list", gpus=2)
def the_default_backend_sends_objects_through_the_current_device(rank, size):
    join(None)
    dist.broadcast_object_list([rank])
    torch.cuda.set_device(rank)


@row("fails", f"{GROUP}: barrier", error=DUPLICATE, reported="on GPU 0", gpus=2)
def a_barrier_uses_its_device_ids(rank, size):
    bound()
    dist.barrier(device_ids=[0])


@row(
    "fails",
    f"{GROUP}: initNCCLComm",
    error="not on device passed|constrained to",
    reported="constrained to",
    gpus=2,
)
def a_bound_group_refuses_another_device(rank, size):
    eager()
    sums_on(1 - rank, size)


@row("passes", f"{C10D}: split_group", ranks=3)
def a_bound_group_can_be_split(rank, size):
    eager()
    part = dist.split_group(split_ranks=[[0, 2]])
    if rank == 1:
        assert part is None
    else:
        dist.all_reduce(x := filled(rank), group=part)
        assert (x[0].item(), dist.get_process_group_ranks(part)) == (2, [0, 2])
    sums_on("cuda", size)


@row("fails", f"{C10D}: split_group", ranks=1, error="No device associated")
def an_unbound_group_cannot_be_split(rank, size):
    bound()
    dist.split_group(split_ranks=[[0]])


@row(
    "hangs",
    f"{GROUP}: pointToPoint makes a communicator for each pair",
    ranks=3,
    reported="blocks until both",
)
def a_ring_that_receives_first(rank, size):
    bound()
    ring(rank, size, dist.irecv, dist.isend)


@row("hangs", f"{P2P}; {GROUP}: pointToPoint", reported="in order")
def two_ranks_that_have_met_both_receive_first(rank, size):
    bound()
    ordered_ring(rank, size)
    ring(rank, size, dist.irecv, dist.isend)


@row("hangs", f"{P2P}; {GROUP}: the warning of unbatched P2P in eager mode", ranks=3, reported="in order")
def a_ring_that_receives_first_in_a_bound_group(rank, size):
    eager()
    ordered_ring(rank, size)
    ring(rank, size, dist.irecv, dist.isend)


@row("passes", P2P, ranks=3)
def a_ring_in_which_one_rank_sends_first(rank, size):
    bound()
    ordered_ring(rank, size)
    ordered_ring(rank, size)


@row("unknown", f"{P2P}, which promises no buffer", reported="both send first")
def two_ranks_both_send_first(rank, size):
    bound()
    ring(rank, size, dist.isend, dist.irecv)


@row("passes", f"{C10D}: batch_isend_irecv", ranks=3)
def a_batch_has_no_order_and_one_work(rank, size):
    bound()
    got, before, after = filled(-1), (rank - 1) % size, (rank + 1) % size
    (work,) = dist.batch_isend_irecv(
        [dist.P2POp(dist.irecv, got, before), dist.P2POp(dist.isend, filled(rank), after)]
    )
    work.wait()
    work.wait()
    assert got[0].item() == before and work.is_completed()


@row("unknown", f"{GROUP}: pointToPoint chooses the communicator by the batching", reported="only one end")
def one_end_is_batched(rank, size):
    bound()
    if rank:
        dist.recv(filled(-1), 0)
    else:
        dist.batch_isend_irecv([dist.P2POp(dist.isend, filled(0), 1)])[0].wait()
    torch.cuda.synchronize()


@row(
    "unknown", "NCCL's user guide: Using multiple NCCL communicators concurrently", reported="opposite orders"
)
def two_groups_in_opposite_orders(rank, size):
    bound()
    groups = [dist.new_group(), dist.new_group()][:: 1 if rank else -1]
    for work in [dist.all_reduce(filled(1), group=each, async_op=True) for each in groups]:
        work.wait()
    torch.cuda.synchronize()


def first_received_by_tag(rank, device):
    tags = (2, 1) if rank else (1, 2)
    messages = [torch.full((1,), 0 if rank else tag, device=device) for tag in tags]
    start = dist.irecv if rank else dist.isend
    for work in [start(each, 1 - rank, tag=tag) for each, tag in zip(messages, tags, strict=True)]:
        work.wait()
    return messages[0].item()


@row("passes", f"{C10D}: isend; {GROUP}: send")
def nccl_ignores_tags(rank, size):
    bound()
    assert first_received_by_tag(rank, "cuda") == 1


@row("passes", f"{C10D}: isend", gpus=0)
def gloo_matches_tags(rank, size):
    join("gloo")
    assert first_received_by_tag(rank, "cpu") == 1 + rank


@row("undefined", f"{P2P}: the same count and type", reported="send of 4 float32.*recv of 8 float32")
def a_receive_is_larger_than_the_send(rank, size):
    bound()
    dist.recv(filled(0, 8), 0) if rank else dist.send(filled(0, 4), 1)
    torch.cuda.synchronize()


@row("fails", f"{GROUP}: recvAnysource", ranks=1, error="does not support recvAnysource")
def a_receive_needs_a_source(rank, size):
    bound()
    dist.recv(filled(0))


@row("fails", "torch/csrc/distributed/c10d/ProcessGroup.cpp: getBackend", ranks=1, error="device type cpu")
def a_cpu_tensor_is_refused(rank, size):
    bound()
    dist.all_reduce(torch.ones(2) * 2)


@row("fails", "torch/csrc/distributed/c10d/ProcessGroup.cpp: getBackend", ranks=1, error="device type cpu")
def a_copy_on_the_cpu_is_refused(rank, size):
    bound()
    dist.all_reduce(filled(1).cpu() + torch.ones(4, device="cpu"))


@row("passes", f"{C10D}: BackendConfig")
def a_cpu_backend_beside_nccl_takes_cpu_tensors(rank, size):
    bound(backend="cpu:gloo,cuda:nccl")
    dist.all_reduce(torch.ones(2, dtype=torch.int32), dist.ReduceOp.BOR)
    sums_on("cpu", size)
    sums_on("cuda", size)


@row("passes", "torch/distributed/fsdp/_fully_shard/_fsdp_init.py: _move_states_to_device", ranks=1)
def what_pytorch_puts_on_the_gpu_is_taken(rank, size):
    def reduced(gradient):
        assert gradient.cpu().sum() == torch.as_tensor(gradient, device="cpu").sum()
        dist.all_reduce(gradient)
        dist.all_reduce(torch.ones(1).to(gradient.device))
        dist.all_reduce(torch.ones(1, device=gradient.device.type))

    bound()
    model = nn.Linear(2, 2)
    model.register_buffer("seen", torch.zeros(2))
    dist.all_reduce(fully_shard(model).seen)
    x = filled(1).requires_grad_()
    x.register_hook(reduced)
    (x * 2).sum().backward()


@row("fails", f"{GROUP}: check_gpu_single_tensor", ranks=1, error="must be contiguous")
def a_transposed_matrix_is_refused(rank, size):
    bound()
    dist.all_reduce(filled(1, 6).view(2, 3).t())


@row("fails", f"{GROUP}: check_gpu_single_tensor", ranks=1, error="must be contiguous")
def a_slice_with_gaps_is_refused(rank, size):
    bound()
    dist.broadcast(filled(1, 8).view(2, 2, 2)[:, :1], 0)


@row("unknown", "which kernel made a tensor decides the order of its axes", ranks=1, reported="axes")
def the_layout_of_attention(rank, size):
    bound()
    x = filled(1, 64).view(2, 2, 2, 8)
    dist.all_reduce(nn.functional.scaled_dot_product_attention(x, x, x).transpose(1, 2))


@row("passes", f"{GROUP}: check_gpu_single_tensor")
def channels_last_is_taken(rank, size):
    bound()
    whole = torch.arange(16.0, device="cuda").view(2, 2, 2, 2).contiguous(memory_format=torch.channels_last)
    x = whole * (1 - rank)
    dist.recv(x, 0) if rank else dist.send(x, 1)
    dist.all_reduce(x)
    assert torch.equal(x, 2 * whole)


@row("fails", f"{GROUP}: getNcclReduceOp", ranks=1, error="Cannot use ReduceOp.BOR with NCCL")
def a_bitwise_reduction_is_refused(rank, size):
    bound()
    dist.all_reduce(filled(1).int(), dist.ReduceOp.BOR)


@row("fails", f"{GROUP}: alltoall", ranks=1, gpus=2, error="same device")
def one_call_takes_tensors_of_one_device(rank, size):
    bound()
    dist.all_to_all([filled(0)], [filled(1).to("cuda:1")])


@row(
    "fails",
    f"{GROUP}: _allgather_base",
    error="output tensor size must",
    reported="room for 4 .* give 4 each",
)
def the_output_of_all_gather_is_too_small(rank, size):
    bound()
    dist.all_gather_into_tensor(filled(0), filled(1))


@row("fails", f"{GROUP}: _reduce_scatter_base", error="same size as output", reported="size 5.* 2 ways")
def reduce_scatter_splits_evenly(rank, size):
    bound()
    dist.reduce_scatter_tensor(filled(0, 6).view(2, 3), filled(1, 15).view(5, 3))


@row("undefined", f"{GROUP}: allgather, which writes past the list", reported="1 pieces for 2 ranks")
def the_list_of_all_gather_is_too_short(rank, size):
    bound()
    dist.all_gather([filled(0)], filled(1))


@row("fails", f"{C10D}: monitored_barrier", ranks=1, error="only implemented for GLOO")
def a_monitored_barrier_is_refused(rank, size):
    bound()
    dist.monitored_barrier()


@row("passes", f"{GROUP}: ncclDataType")
def float8_and_complex_numbers_are_copied(rank, size):
    bound()
    whole = filled(0, 8).to(torch.float8_e4m3fn)
    dist.all_gather_into_tensor(whole, filled(rank + 1).to(whole.dtype))
    model = nn.Linear(2, 2)
    model.register_buffer("angles", torch.full((2,), rank + 1j))
    nn.parallel.DistributedDataParallel(model.cuda())
    assert (whole.float()[::4].tolist(), model.angles.tolist()) == ([1, 2], [1j, 1j])


def own_pair(rank):
    bound()
    return dist.new_group([rank % 2, rank % 2 + 2])


@row("passes", f"{GROUP}: initNCCLComm, which runs at a group's first use", ranks=4)
def each_rank_makes_only_its_own_group(rank, size):
    own_pair(rank)
    sums_on("cuda", size)


@row("undefined", f"{C10D}: new_group, _process_group_name", ranks=4, reported="every rank make every group")
def each_rank_makes_and_uses_only_its_own_group(rank, size):
    pair = own_pair(rank)
    dist.all_reduce(filled(1), group=pair)
    sums_on("cuda", size)


@row("passes", f"{GROUP}: allreduce, which autograd does not see; getBackendName")
def a_parameter_is_averaged_in_a_group_that_is_named_nccl(rank, size):
    bound()
    dist.all_reduce(x := filled(rank).requires_grad_(), dist.ReduceOp.AVG)
    assert (x[0].item(), dist.group.WORLD.name()) == (0.5, "nccl")
