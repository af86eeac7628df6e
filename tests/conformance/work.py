"""Work that ends later: waits, futures, batches and coalescing."""

import time

import torch
import torch.distributed as dist

from .cuda import C10D
from .nccl import GROUP, bound, filled
from .row import row


def in_a_batch(*operations):
    for work in dist.batch_isend_irecv([dist.P2POp(*each) for each in operations]):
        work.wait()


@row("passes", f"{GROUP}: WorkNCCL, which stands for an event in a stream")
def work_ends_by_a_wait_a_future_or_synchronize(rank, size):
    bound()
    start, x, part = dist.irecv if rank else dist.isend, filled(rank + 1), filled(0, 2)
    start(x, 1 - rank)
    torch.cuda.synchronize()
    assert x[0].item() == 1
    work = dist.reduce_scatter_tensor(part, x, async_op=True)
    work.get_future().wait()
    work.wait()
    part += 1
    work.wait()
    assert part.tolist() == [3, 3]
    work = start(x, 1 - rank)
    while not work.is_completed():
        pass
    work.wait()
    work.wait()


@row("passes", f"{GROUP}: collective, which completes the future before it returns")
def callbacks_keep_the_order_of_collectives(rank, size):
    bound()
    time.sleep(0.1 * rank)
    first, second = filled(1, 2), filled(1, 3)
    chained = dist.all_reduce(filled(1), async_op=True).get_future().then(lambda done: dist.all_reduce(first))
    time.sleep(0.1 * rank)
    dist.all_reduce(second)
    chained.wait()
    assert first.sum() + second.sum() == 10


@row("passes", f"{C10D}: _coalescing_manager")
def coalesced_calls_have_no_order(rank, size):
    bound()
    device, x, got = filled(0).device, filled(rank + 1), filled(-1)
    with dist._coalescing_manager(device=device):
        dist.all_reduce(x)
    with dist._coalescing_manager(device=device, async_ops=True) as manager:
        dist.irecv(got, 1 - rank)
        dist.isend(filled(rank), 1 - rank)
    manager.wait()
    assert (x[0].item(), got[0].item()) == (3, 1 - rank)


@row("passes", f"{C10D}: batch_isend_irecv", ranks=1)
def a_ring_of_one(rank, size):
    bound()
    in_a_batch((dist.isend, filled(7), 0), (dist.irecv, got := filled(-1), 0))
    assert got[0].item() == 7


def two_of_three_exchange(rank):
    if rank < 2:
        in_a_batch((dist.irecv if rank else dist.isend, filled(rank), 1 - rank))
    if rank:
        dist.recv(filled(0), 1) if rank == 2 else dist.send(filled(1), 2)


@row("hangs", f"{C10D}: the note on batch_isend_irecv", ranks=3, reported="needs all of the group's ranks")
def the_first_batch_leaves_out_a_rank(rank, size):
    bound()
    two_of_three_exchange(rank)


@row("passes", f"{C10D}: the note on batch_isend_irecv", ranks=3)
def a_later_batch_leaves_out_a_rank(rank, size):
    bound()
    dist.barrier()
    two_of_three_exchange(rank)
