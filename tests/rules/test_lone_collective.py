import textwrap

import pytest

from bot.model import Kind

HELPERS = """
def get_rank():
    if not dist.is_available() or not dist.is_initialized():
        return 0
    return dist.get_rank()

def leads():
    return get_rank() == 0

def mean(x, group=None, sync=True):
    if sync and dist.get_world_size() > 1:
        dist.all_reduce(x, group=group)

def agree(value):
    box = [value]
    dist.broadcast_object_list(box)
    return box[0]
"""


def step(body):
    head = "from parts import *\ndef step(x, rank, world_size, args, group, accelerator):\n"
    return head + textwrap.indent(body, "    ")


LONE = [
    "if rank == 0:\n    dist.all_reduce(x)  # here\n    dist.barrier()",
    "if not dist.get_rank():\n    dist.barrier(group=dist.group.WORLD)  # here",
    "if leads() and args.step % 10 == 0:\n    mean(x)  # here",
    "if os.environ.get('RANK', '0') == '0':\n    dist.barrier()  # here",
    "if args.local_rank in (-1, 0):\n    dist.barrier()  # here\ndist.barrier()",
    "if rank == args.src:\n    dist.broadcast(x, args.src)  # here",
    "if rank == world_size - 1:\n    dist.barrier()  # here\nelse:\n    print('done')",
    "n = 0\nfor _ in x:\n    if n > 0 and rank == 0:\n        mean(x)  # here\n    n += 1",
    "n = 0\nfor _ in x:\n    n += 1\n    if n % 10 == 0 and rank == 0:\n        mean(x)  # here",
    "if rank % 2:\n    dist.barrier()  # here",
    "if rank != 0:\n    return\ndist.barrier()  # here",
    "for batch in x:\n    if rank > 0:\n        continue\n    mean(batch)  # here",
    "if rank == 0:\n    dist.all_reduce(x)  # here\nelse:\n    dist.broadcast(x, 0)  # here",
    "if dist.get_rank(group) == 0:\n    dist.barrier(group)  # here",
    "if accelerator.is_main_process:\n    accelerator.gather(x)  # here",
    "if args.is_global_zero:\n    dist.barrier()  # here",
    "if rank == 0 and args.done:\n    return\ndist.barrier()  # here",
    "for batch in x:\n    mean(batch)  # here\n    if leads():\n        if args.done:\n            break",
    "if rank == 0:\n    dist.checkpoint.save(x)  # here",
    "if rank == 0:\n    x.weight.full_tensor()  # here",
    "if rank == 0:\n    dist.fsdp.FullyShardedDataParallel.optim_state_dict(x, args)  # here",
    "x = dist.fsdp.FullyShardedDataParallel(x)\nif rank == 0:\n    x.state_dict()  # here",
    "import deepspeed\nx, *_ = deepspeed.initialize(x)\nif rank == 0:\n    x.save_checkpoint(args)  # here",
    "if x.is_global_zero:\n    x.save_checkpoint(args)  # here",
    "if rank == 0:\n    x.log('loss', args, sync_dist=True)  # here",
    "for batch in x[rank::world_size]:\n    mean(batch * world_size)  # here",
    "for _ in range(len(x) // world_size + (rank < len(x) % world_size)):\n    mean(x)  # here",
    "for i in range(rank, len(x), world_size):\n    dist.barrier()  # here",
    "for i in range(len(x[rank::world_size])):\n    dist.barrier()  # here",
    "for i in range(3 + rank):\n    dist.barrier()  # here",
    "i = rank\nwhile i < len(x):\n    dist.barrier()  # here\n    i += world_size",
]
MATCHED = [
    "if rank == 0:\n    x.state_dict(), x.save_checkpoint(args), x.log('loss', args)",
    "if rank == 0:\n    x.log('loss', args, sync_dist=True, rank_zero_only=True)",
    "if rank == 0:\n    dist.checkpoint.save(x, no_dist=True)",
    "if rank == 0:\n    args.save(x.full_tensor())\nelse:\n    x.full_tensor()",
    "rank == 0 and dist.barrier()\nrank == 0 or dist.barrier()",
    "if args.is_zero3():\n    dist.barrier()",
    "if rank == 0:\n    print(x)\ndist.barrier()",
    "if world_size > 1:\n    dist.barrier()",
    "if world_size == 1:\n    return\nmean(x)",
    "if rank == 0:\n    dist.send(x, 1)\nelse:\n    dist.recv(x, 0)",
    "if rank == 0:\n    dist.gather(x, [x])\nelse:\n    dist.gather(x)",
    "if rank == 0:\n    mean(x)\n    return\ndist.all_reduce(x)",
    "if rank == 0:\n    dist.barrier()\nelif rank == 1:\n    dist.barrier()",
    "if rank == 0:\n    dist.barrier()\nelse:\n    args.world.barrier()",
    "if rank != 0:\n    dist.barrier()\nyield\nif rank == 0:\n    dist.barrier()",
    "if args.local_rank not in [-1, 0]:\n    dist.barrier()\nif args.local_rank == 0:\n    dist.barrier()",
    "if rank < 2:\n    dist.all_reduce(x, group=group)",
    "if rank < 2:\n    mean(x, dist.new_group([0, 1]))",
    "if rank == 0:\n    mean(x, sync=False)",
    "if rank == 0:\n    mean(x, sync=args.sync)",
    "if rank == 0 or args.everywhere:\n    mean(x)",
    "if rank == 0:\n    if args.done:\n        dist.barrier()\n        return\ndist.barrier()",
    "if rank == 0:\n    dist.all_reduce(x, **args.options)",
    "if rank == 0:\n    dist.checkpoint.save(x, no_dist=True)",
    "if rank == 0 and args.done:\n    dist.barrier()\n    return\nx.step()\nif rank:\n    dist.barrier()",
    "if rank == 0:\n    for name in x:\n        if name:\n            break\ndist.barrier()",
    "if rank and not args.everywhere:\n    return\nif args.everywhere:\n    dist.barrier()",
    "dist.all_reduce(args.n, dist.ReduceOp.MIN)\nfor batch in x[rank::world_size]:\n    mean(batch)",
    "if rank == 0:\n    with pytest.raises(RuntimeError):\n        dist.barrier()",
    "if args.local_rank != -1:\n    dist.barrier()",
    "if rank is not None and rank >= 0:\n    dist.barrier()",
    "if args.lora_rank > 0 and args.src_rank == 0:\n    dist.barrier()",
    "rank = x.dim()\nif rank == 2:\n    mean(x)",
    "if rank != 0:\n    raise ValueError\ndist.barrier()",
    "if rank == 0:\n    dist.init_process_group(world_size=1)\n    dist.barrier()",
    "if agree(rank == 0 and args.stop):\n    dist.barrier()",
    "for i in range(world_size):\n    if i == rank:\n        print(x)\n    dist.barrier()",
    "for i in range(rank * args.each, (rank + 1) * args.each):\n    dist.barrier()",
    "assert len(x) % world_size == 0\nfor batch in x[rank::world_size]:\n    mean(batch)",
    "for batch in x[rank::world_size]:\n    print(batch)\nmean(x)",
    "for i in range(rank, 64, world_size):\n    dist.barrier()",
]


@pytest.mark.parametrize("body", LONE)
def test_points_at_the_call_that_some_ranks_skip(sources, body):
    code = sources(step(body), parts=HELPERS)
    assert code.suspected() == code.marked()
    assert code.evidence()[0].kind is Kind.HANG


@pytest.mark.parametrize("body", MATCHED)
def test_a_collective_that_every_member_reaches_passes(sources, body):
    assert sources(step(body), parts=HELPERS).suspected() == []


def test_the_message_names_the_collective_behind_a_helper(sources):
    (found,) = sources(step("if leads():\n    mean(x)"), parts=HELPERS).evidence()
    assert found.message.startswith("`all_reduce`, which `mean` calls at parts.py:16, needs every rank")
    assert "only rank 0 of 4 can reach it" in found.message


def test_the_halves_of_a_barrier_may_lie_in_two_methods(sources):
    code = sources("""
        class FirstRankFirst:
            def __enter__(self):
                if dist.get_rank() > 0:
                    dist.barrier()
            def __exit__(self, *error):
                if dist.get_rank() == 0:
                    dist.barrier()
    """)
    assert code.suspected() == []


def test_a_bug_in_a_helper_is_reported_once(sources):
    code = sources("""
        def save(rank):
            if rank == 0:
                dist.barrier()  # here
        def train():
            save(dist.get_rank())
    """)
    assert code.suspected() == code.marked()


def test_a_counter_does_not_keep_the_value_that_the_constructor_gives_it(sources):
    code = sources("""
        class Trainer:
            def __init__(self):
                self.steps = 0
            def step(self):
                self.steps += 1
            def report(self, rank):
                if self.steps > 100 and rank == 0:
                    dist.barrier()  # here
    """)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "body",
    [
        "match rank:\n case 0: dist.barrier()\n case _: dist.barrier()",
        "match rank:\n case 0: dist.barrier()\n case 1 | 2 | 3 as other: dist.barrier()",
        "match rank:\n case 0: dist.barrier()  # here\n case _: pass",
        "match mode:\n case _ if rank == 0: dist.barrier()  # here",
        "try:\n if rank == 0: return\nfinally: dist.barrier()",
        "for x in mode:\n try:\n  if rank: continue\n finally: dist.barrier()",
        "if rank == 0: return\ntry: pass\nfinally: dist.barrier()  # here",
        "try:\n if rank == 0: return\nfinally: pass\ndist.barrier()  # here",
    ],
)
def test_every_case_and_a_finally_block_are_read_as_python_runs_them(code_with, body):
    code = code_with("def run(rank, mode):\n", body)
    assert code.suspected() == code.marked()


def test_a_context_that_is_entered_by_a_call_may_hold_a_collective(sources):
    code = sources("""
        class Together:
            def __enter__(self):
                dist.barrier()
        def run(rank):
            if rank == 0:
                Together().__enter__()  # here
    """)
    assert code.suspected() == code.marked()
