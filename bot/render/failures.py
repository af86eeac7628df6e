"""Puts a failure into words."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from bot.model import listed
from bot.probe.protocol import Activity, Collective, Indivisible, RankState, WrongDevice
from bot.run.failure import Failure, FailureKind, at_last
from bot.run.ranks import BLOCKED

_UNBOUND = (
    "a rank above 0 {} without having set one, so it works on GPU 0 beside rank 0. "
    "Call `torch.cuda.set_device(local_rank)` first."
)
_WRONG_DEVICE = {
    "current": _UNBOUND.format("takes its device from `current_device()`"),
    "bare": _UNBOUND.format('uses a bare "cuda"'),
    "objects": _UNBOUND.format("calls `{0.collective}`, which sends through the current device,"),
    "global-rank": "the global rank is used as a device index. On a second host it names another rank's "
    "device, or none. Use `LOCAL_RANK`, or the rank modulo the number of devices.",
    "shared": "several ranks give NCCL tensors on GPU {0.device}, which it refuses. Each needs its own.",
}
_UNSET = {
    "": "",
    "thread": " The current device is each thread's own, and this thread has not set it.",
    "driver": " `CUDA_VISIBLE_DEVICES` was set too late: an earlier call, such as `is_available()`, had "
    "started the driver.",
}
_BATCH = "Use `batch_isend_irecv`, or have one side send first."
# Each may bring about those after it.
_HELD = {
    "name": "Ranks gave different lists to one call of `new_group`, so their groups are mixed up. Have "
    "every rank make every group, in the same order.",
    "size": "NCCL ignores tags, and a receive must have the size of the next send.",
    "batch": "On NCCL a batch of sends and receives that is its group's first call needs all of the group's "
    "ranks. Call `barrier` first, or give the group a `device_id`.",
    "queue": f"NCCL runs a rank's unbatched sends and receives in order. {_BATCH}",
    "first": f"On NCCL the first unbatched send or receive of two ranks blocks until both make it. {_BATCH}",
}


def describe(failure: Failure) -> str:
    """Says what went wrong, for a finding."""
    if sizes := failure.indivisible:
        said = _indivisible(sizes) or failure.summary
        return f"{said}: {rank_states(failure.ranks)}" if failure.kind is FailureKind.DEADLOCK else said
    if failure.is_of_ranks:
        return _wrong_device(failure.wrong_device) if failure.wrong_device else _deadlock(failure.ranks)
    if not failure.ranks:
        return failure.summary
    states = rank_states(failure.ranks)
    return f"{states}\n{failure.summary}" if failure.takes_ranks else f"{failure.summary}: {states}"


def summary(failure: Failure) -> str:
    """Says it in one line, with the failure's name."""
    return f"{failure.name}: {describe(failure)}"[:320] if failure.is_of_ranks else failure.summary


def _wrong_device(use: WrongDevice) -> str:
    return _WRONG_DEVICE[use.how].format(use) + _UNSET[use.why]


def _deadlock(ranks: Sequence[RankState]) -> str:
    if len(ranks) == 1 and not ranks[0].world:
        return f"{rank_states(ranks)}, and no other of its {ranks[0].size} ranks has begun to join"
    held = [each.collective.held for each in ranks if each.collective and each.activity in BLOCKED]
    # Where a rank has left, its absence is the fault.
    is_cause = len(held) == len(ranks) or not {"name", "size", "batch"}.isdisjoint(held)
    why = next((said for reason, said in _HELD.items() if is_cause and reason in held), "")
    return ". ".join(filter(None, [rank_states(ranks), why]))


def _indivisible(sizes: Indivisible) -> str:
    if sizes.ways is None:
        return sizes.account
    whose = f"{sizes.subject or f'axis {sizes.axis}'} has size {sizes.size}"
    whose = f"`{sizes.expression}` is {sizes.size}" if sizes.expression else whose
    return (
        f"{whose}; {sizes.splitter} splits it {sizes.ways} ways"
        if sizes.splitter
        else f"{whose} and is split {sizes.ways} ways"
    )


def rank_states(ranks: Sequence[RankState]) -> str:
    """`rank 0 raised at a.py:12; ranks 1-3 wait in all_reduce at a.py:20`."""
    waits = [each.collective for each in ranks if each.collective and each.activity in BLOCKED]
    # Sizes are shown only where they are the difference.
    detailed = {
        one.op for one in waits for other in waits if one.op == other.op and _detail(one) != _detail(other)
    }
    detailed |= {"send", "recv"} if any(each.held == "size" for each in waits) else set()
    doings = defaultdict(list)
    for each in sorted(ranks, key=lambda each: each.rank or 0):
        doings[_doing(each, detailed)].append(each.rank)
    return "; ".join(f"{_who(who)} {doing[len(who) > 1]}" for doing, who in doings.items())


def _detail(collective: Collective) -> str:
    words = [f"of {' + '.join(map(str, collective.sizes))} {collective.dtype}"] if collective.sizes else []
    words += [] if collective.root is None else [f"with root {collective.root}"]
    return " ".join(
        [collective.op, *words, *([f"by {collective.reduction}"] if collective.reduction else ())]
    )


def _doing(rank: RankState, detailed: set[str]) -> tuple[str, str]:
    """Says what a rank does, in the singular and in the plural."""
    last, ending = rank.collective, "left" if rank.activity is Activity.LEFT else "stopped"
    if rank.raised:
        text = f"raised{at_last(rank.raised.frames)}"
    elif last and rank.activity in BLOCKED:
        text = f"in {_detail(last) if last.op in detailed else last.op}{at_last(last.frames)}"
        return f"waits {text}", f"wait {text}"
    elif last and not last.op:
        text = ending
    else:
        text = (
            f"{ending} after {last.op}{at_last(last.frames)}" if last else f"{ending} before any collective"
        )
    return text, text


def _who(ranks: Sequence[int | None]) -> str:
    if None in ranks:
        return "a process" if len(ranks) == 1 else f"{len(ranks)} processes"
    numbers = sorted(rank for rank in ranks if rank is not None)
    if len({*numbers}) < len(numbers):
        return f"ranks {listed(map(str, numbers))}"
    runs = [
        [number for _, number in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ]
    spans = listed(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"rank {spans}" if len(numbers) == 1 else f"ranks {spans}"
