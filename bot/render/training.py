"""Words how training compares with one device's: a phrase, a table of steps, and a chart's figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.model import JudgedTraining, Report, TrainingStep

MAX_COLUMNS = 6
TABLE_TITLE = "Difference from one device, as a share of the gradient's norm"


@dataclass(frozen=True)
class Chart:
    """The gradient's norm by step, on the topology that differs and on one device."""

    topology: str
    steps: Sequence[int]
    several: Sequence[float]
    one: Sequence[float]


def agreement(report: Report) -> str:
    """`training agrees with one device to 6e-08`, if all that was compared does."""
    steps = [step for each in report.training for step in each.steps]
    if not steps or not all(agrees(run) and all(run.judged.values()) for run in report.training):
        return ""
    largest = max(step.difference for step in steps)
    return f"training agrees with one device {f'to {largest:.1g}' if largest else 'exactly'}"


def compared(report: Report) -> list[JudgedTraining]:
    """Gives the runs of the first test that differs from one device, or else of the first that agrees."""
    runs = [each for each in report.training if each.steps]
    first = min(runs, key=agrees, default=None)
    return [each for each in runs if first and each.test == first.test][:MAX_COLUMNS]


def agrees(run: JudgedTraining) -> bool:
    return all(step.agrees for step in run.steps)


def table(runs: Sequence[JudgedTraining]) -> list[list[str]]:
    """Gives steps down and topologies across, with a heading."""
    rows = [["Step", *(each.topology for each in runs)]]
    for at in range(max(len(each.steps) for each in runs)):
        rows.append([str(at + 1), *(_cell(each.steps[at]) if at < len(each.steps) else "" for each in runs)])
    return rows


def _cell(step: TrainingStep) -> str:
    if step.agrees:
        return f"{step.difference:.1g}"
    # A report has no figure for a difference that is NaN or infinite.
    return f"{step.difference:.2g} ✗" if step.difference else "not finite ✗"


def chart(runs: Sequence[JudgedTraining]) -> Chart | None:
    if not (run := min(runs, key=agrees, default=None)):
        return None
    steps = [each for each in run.steps if each.norm is not None and each.norm_on_one is not None]
    norms = [each.norm or 0 for each in steps], [each.norm_on_one or 0 for each in steps]
    return Chart(run.topology, [each.step for each in steps], *norms) if steps[1:] else None
