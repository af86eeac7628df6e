"""The comment for a commit that has run on GPUs: both results in one table, and each finding once."""

from collections.abc import Iterator, Sequence

from bot.model import Level, Platform, Report, Status, Verdict
from bot.render.joining import Joined, Standing, join, left_by_cpu
from bot.render.markdown import (
    code,
    document,
    finding_section,
    footer,
    overrides_section,
    table,
    training_section,
    unchecked_section,
)
from bot.render.words import capped, headline

_WORST_FIRST = (Verdict.FAILED, Verdict.COULD_NOT_CHECK, Verdict.PARTLY_CHECKED, Verdict.PASSED)


def side_by_side(cpu: Report | None, gpu: Report) -> str:
    lanes = {"CPU": cpu, "GPU": gpu} if cpu else {"GPU": gpu}
    gpus = "simulated GPUs" if gpu.platform is Platform.SIMULATED else "GPUs"
    joined = join(cpu, gpu)
    ranked = sorted(lanes.items(), key=lambda lane: _WORST_FIRST.index(lane[1].verdict))
    opening = [f"**{name}: {headline(report)}**" for name, report in ranked]
    opening += [] if cpu else ["CPU: no result for this commit yet."]
    opening += [*overrides_section(cpu or gpu), *_cleared(joined, gpus), *_table(lanes, joined)]
    sections = [
        finding_section(each.finding, each.standing.value.format(gpus=gpus))
        for each in joined
        if each.standing is not Standing.CLEARED
    ]
    left = cpu.model_copy(update={"unchecked": left_by_cpu(cpu, gpu)}) if cpu else None
    closing = [*(unchecked_section(left, " on CPU") if left else ()), *unchecked_section(gpu, f" on {gpus}")]
    closing[:0] = training_section(cpu) if cpu else ()
    return document(opening, sections, [*closing, *footer(gpu, beside_cpu=bool(cpu and cpu.tests))])


def _cleared(joined: Sequence[Joined], gpus: str) -> Iterator[str]:
    cleared = [each.finding for each in joined if each.standing is Standing.CLEARED]
    if cleared:
        items = capped([f"{finding.kind} at {code(str(finding.location))}" for finding in cleared], 5)
        yield "\n- ".join([Standing.CLEARED.value.format(gpus=gpus), *items])


def _table(lanes: dict[str, Report], joined: Sequence[Joined]) -> Iterator[str]:
    """The tests behind findings, then those that CPU left to the GPUs."""
    grids = {name: {test.id: test.outcomes for test in report.tests} for name, report in lanes.items()}
    tests = [test for each in joined if each.finding.level is not Level.NOTE for test in each.finding.tests]
    tests += [test for test, row in grids.get("CPU", {}).items() if Status.NEEDS_GPU in row.values()]
    columns = [(name, count) for name, report in lanes.items() if report.tests for count in report.counts]
    rows = {test: [grids[name].get(test, {}).get(count) for name, count in columns] for test in tests}
    differing = {test: row for test, row in rows.items() if len(set(filter(None, row))) > 1}
    yield from table([f"{name} {count}" for name, count in columns], differing)
