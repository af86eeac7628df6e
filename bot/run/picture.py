"""What each rank was doing when a test stopped, with ranks that agree folded together."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from bot.model import Location, listed
from bot.probe.job import is_test_code
from bot.run.events import RankState, State, Step


def picture(ranks: Sequence[RankState]) -> str:
    """`rank 0 raised at a.py:12; ranks 1-3 wait in all_reduce at a.py:20`."""
    steps = [each.step for each in ranks if each.step and each.state in (State.WAITING, State.STRANDED)]
    # Sizes are shown only where they are the difference.
    detailed = {
        one.op for one in steps for other in steps if one.op == other.op and one.detail != other.detail
    }
    doings = defaultdict(list)
    for each in sorted(ranks, key=lambda each: each.rank or 0):
        doings[_doing(each, detailed)].append(each.rank)
    return "; ".join(f"{_who(who)} {doing[len(who) > 1]}" for doing, who in doings.items())


def culprit(blocked: Sequence[RankState]) -> tuple[Location, ...]:
    """The stack to point at. It must be the same at every count, so it does not go by numbers of ranks."""

    def order(step: Step) -> tuple[bool, bool, bool, str, int]:
        last = step.frames[-1] if step.frames else Location(path="", line=0)
        return not step.frames, is_test_code(last.path), step.op == "barrier", last.path, last.line

    steps = sorted((each.step for each in blocked if each.step), key=order)
    return steps[0].frames if steps else ()


def _doing(rank: RankState, detailed: set[str]) -> tuple[str, str]:
    """In the singular and in the plural."""
    if rank.failure:
        text = f"raised{_at(rank.failure.frames)}"
        return text, text
    step = rank.step
    if step and rank.state in (State.WAITING, State.STRANDED):
        text = f"in {f'{step.op} {step.detail}' if step.op in detailed else step.op}{_at(step.frames)}"
        return f"waits {text}", f"wait {text}"
    ending = "left" if rank.state is State.LEFT else "stopped"
    text = f"{ending} after {step.op}{_at(step.frames)}" if step else f"{ending} before any collective"
    return text, text


def _at(frames: Sequence[Location]) -> str:
    return f" at {frames[-1]}" if frames else ""


def _who(ranks: Sequence[int | None]) -> str:
    if None in ranks:
        return "a process" if len(ranks) == 1 else f"{len(ranks)} processes"
    numbers = sorted(rank for rank in ranks if rank is not None)
    runs = [
        [number for _, number in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ]
    spans = listed(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"rank {spans}" if len(numbers) == 1 else f"ranks {spans}"
