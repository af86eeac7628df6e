"""Two reports on one commit, one from CPU and one from GPUs, as one list of findings."""

from dataclasses import dataclass
from enum import Enum

from bot.model import Basis, Finding, Kind, Level, Location, Report, Status, Unchecked, Verdict


class Standing(Enum):
    """Where a finding was seen, or what the GPU run made of a suspicion, as the comment words it."""

    CPU_ONLY = "Seen on CPU."
    GPU_ONLY = "Seen on {gpus}."
    BOTH = "Seen on CPU and on {gpus}."
    CONFIRMED = "Suspected on CPU, and **confirmed** on {gpus}."
    CLEARED = "Suspected on CPU, and **cleared** by tests that ran the code on {gpus}:"
    UNSETTLED = "The run on {gpus} neither confirmed nor cleared it."


@dataclass(frozen=True)
class Joined:
    finding: Finding
    standing: Standing


def join(cpu: Report | None, gpu: Report) -> list[Joined]:
    """Each cause once, worst first."""
    on_cpu = cpu.findings if cpu else ()
    on_gpu = [finding for finding in gpu.findings if _is_reproduced(finding)]
    new = [finding for finding in on_gpu if not any(_same_cause(finding, each) for each in on_cpu)]
    reproduced_at = {place for finding in on_gpu for place in _places(finding)}
    suspected_at = {finding.location for finding in on_cpu if not _is_reproduced(finding)}
    still_there = {place for finding in (*gpu.findings, *gpu.suppressed) for place in _places(finding)}
    # A failure that only GPUs show may have taken the place of a suspicion at another line.
    could_clear = _ran_on_several(gpu) and all(_places(finding) & suspected_at for finding in new)
    unread = {item.what for item in gpu.unchecked}
    joined = []
    for finding in on_cpu:
        if _is_reproduced(finding):
            is_shown = any(_same_cause(finding, each) for each in on_gpu)
            joined.append(Joined(finding, Standing.BOTH if is_shown else Standing.CPU_ONLY))
        elif finding.location not in reproduced_at:
            # The runner applies the same rules, and drops a suspicion only if a test ran it and disproved it.
            cleared = could_clear and finding.location not in still_there and finding.path not in unread
            joined.append(Joined(finding, Standing.CLEARED if cleared else Standing.UNSETTLED))
    for finding in gpu.findings:
        twin = next((each for each in on_cpu if _same_cause(finding, each)), None)
        if not _is_reproduced(finding):
            joined += [] if twin else [Joined(finding, Standing.UNSETTLED)]
        elif _places(finding) & suspected_at:
            joined.append(Joined(finding, Standing.CONFIRMED))
        elif not twin or _rank(finding) < _rank(twin):
            joined.append(Joined(finding, Standing.GPU_ONLY))
    return sorted(joined, key=lambda each: _rank(each.finding))


def left_by_cpu(cpu: Report, gpu: Report) -> tuple[Unchecked, ...]:
    """What CPU could not check, less what needed a GPU and got one."""
    outcomes = ((test.id, status) for test in gpu.tests for status in test.outcomes.values())
    ran = [test for test, status in outcomes if status is Status.PASSED or status.is_failure]
    settled = {*ran, *(test.partition("::")[0] for test in ran)}
    covered = {each.label for each in gpu.coverage if not each.gap}
    left = (item for item in cpu.unchecked if item.what not in covered)
    return tuple(item for item in left if not (item.needs_gpu and item.what in settled))


def _ran_on_several(report: Report) -> bool:
    if report.verdict is Verdict.COULD_NOT_CHECK or report.static_only:
        return False
    outcomes = (outcome for test in report.tests for outcome in test.outcomes.items())
    return any(count > 1 and status is Status.PASSED for count, status in outcomes)


def _is_reproduced(finding: Finding) -> bool:
    return finding.evidence is Basis.REPRODUCED


def _same_cause(a: Finding, b: Finding) -> bool:
    """Whether they are one finding. Edits, tried on CPU alone, may have moved a failure to its cause."""
    if a.kind is not b.kind or a.location == b.location:
        return a.kind is b.kind
    moved = any(each.fix or each.kind is Kind.INDIVISIBLE for each in (a, b))
    return moved and bool(set(a.tests) & set(b.tests))


def _places(finding: Finding) -> set[Location]:
    return {finding.location, *finding.copies}


def _rank(finding: Finding) -> int:
    return list(Level).index(finding.level)
