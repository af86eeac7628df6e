"""Positions that a replayed sharding function gives to no rank, or to several."""

from collections.abc import Iterator, Sequence

from bot.diagnose.symptom import Sign, Symptom
from bot.model import Kind, counted, listed
from bot.run.observed import Replay, Trial
from bot.run.results import Grid


def losses(grid: Grid) -> Iterator[Symptom]:
    for test in grid.defined:
        seen = set()
        for count, result in grid.row(test).items():
            for replay in result.replays:
                if replay.trials and (key := (replay.place, replay.lines)) not in seen:
                    seen.add(key)
                    yield _symptom(test, count, replay)


def _symptom(test: str, baseline: int, replay: Replay) -> Symptom:
    failing = sorted({trial.count for trial in replay.trials})
    # The test's own input is the more convincing example.
    shown = [trial for trial in replay.trials if trial.recorded] or replay.trials
    ends = dict.fromkeys([shown[0], shown[-1]])
    return Symptom(
        sign=Sign.LOSS,
        kind=Kind.DROPPED_TOKENS,
        test=test,
        location=replay.place,
        name=replay.function,
        detail=f"`{replay.function}`, replayed for every rank. "
        + " ".join(_told(t, replay.argument) for t in ends),
        failing=tuple(failing),
        passing=tuple(count for count in replay.counts if count not in failing),
        baseline=baseline,
        example=shown[0].count,
        trail=(replay.place, *replay.lines),
    )


def _told(trial: Trial, argument: str) -> str:
    length = trial.length
    given = f"`{argument}` of length {length}" + (f" on axis {trial.axis}" if trial.axis is not None else "")
    if len(trial.lengths) > 1:
        given += f" (sequences of {listed(trial.lengths)})"
    harms = []
    if trial.lost_total:
        lost = (
            f"any of the {length} positions"
            if trial.lost_total == length
            else _some(trial.lost, trial.lost_total)
        )
        harms.append(f"no rank gets {lost}")
    if trial.repeated_total:
        harms.append(f"several ranks get {_some(trial.repeated, trial.repeated_total)}")
    return f"With {given} and {counted(trial.count, 'rank')}, {' and '.join(harms)}."


def _some(positions: Sequence[int], total: int) -> str:
    rest = [f"{total - len(positions)} more"] if total > len(positions) else []
    return f"{'position' if total == 1 else 'positions'} {listed([*positions, *rest])}"
