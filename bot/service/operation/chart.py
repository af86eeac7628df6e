"""Lays out the chart of a training's gradient norms, for the review page's SVG."""

from dataclasses import dataclass

from bot.model import Report
from bot.render import training

# The plot's size, in the SVG's units.
WIDTH, HEIGHT = 300, 120


@dataclass(frozen=True)
class Column:
    step: int
    x: float
    # From the top: where the bar of several devices ends, and where one device's point is.
    several: float
    one: float


@dataclass(frozen=True)
class Plot:
    topology: str
    top: float
    columns: list[Column]


def training_plot(report: Report) -> Plot | None:
    if not (chart := training.chart(training.compared(report))):
        return None
    top, width = max(*chart.several, *chart.one) or 1, WIDTH / len(chart.steps)
    columns = [
        Column(step, round((at + 0.5) * width, 1), *(round(HEIGHT * (1 - norm / top), 1) for norm in norms))
        for at, (step, *norms) in enumerate(zip(chart.steps, chart.several, chart.one, strict=True))
    ]
    return Plot(chart.topology, top, columns)
