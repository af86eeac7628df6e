"""From the downstream suites that a change sets off to findings: run, confirm, compare with the base."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from bot.diagnose.causes import MAX_SOURCE_CHARS
from bot.diagnose.suite_grid import WHOLE, Split, SuiteGrid
from bot.diagnose.suppress import Suppressions
from bot.model import (
    Basis,
    Finding,
    Kind,
    Level,
    Status,
    SweptTest,
    Unchecked,
    counted,
    listed,
    on_devices,
)
from bot.policy import Policy
from bot.run.suite import Bench, SuiteRun, copy_of
from bot.selection.change import Change
from bot.selection.downstream import Triggered


@dataclass
class Suites:
    findings: list[Finding] = field(default_factory=list)
    suppressed: list[Finding] = field(default_factory=list)
    tests: list[SweptTest] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    counts: set[int] = field(default_factory=set)
    # How many cases the runs can speak for.
    checked: int = 0


def examine_suites(due: Iterable[Triggered], change: Change, policy: Policy, bench: Bench | None) -> Suites:
    """One run at a time: counts and suites may share a build folder, and the name of their XML."""
    seen = Suites()
    for each in due:
        if bench:
            _examine(each, change, policy, bench, seen)
        else:
            why = "needs a GPU: downstream suites run only with --gpu"
            seen.unchecked.append(Unchecked(what=each.id, why=why, needs_gpu=True))
    return seen


def _examine(due: Triggered, change: Change, policy: Policy, bench: Bench, seen: Suites) -> None:
    asked = due.suite.counts or policy.counts
    counts = bench.gpus.fitting(asked)
    with copy_of(change.head) as root:
        run = partial(bench.run, due.suite, root)
        grid = SuiteGrid(due.id, {count: run(count) for count in counts})
        splits = list(grid.splits(counts_are_its_own=bool(due.suite.counts)))
        again = cache(run)
        doubts = {split: why for split in splits if (why := _doubt(split, again(split.failing[0])))}
    confirmed = [split for split in splits if split not in doubts]
    groups = defaultdict(list)
    for split, introduced in zip(confirmed, _introduced(confirmed, due, change, policy, bench), strict=True):
        groups[split.case.status, split.failing, split.passing, introduced].append(split)
    for (*_, introduced), group in groups.items():
        found = _finding(group, introduced, grid, due, change)
        muted = Suppressions(change.head).cover(found.kind, [found.location])
        (seen.suppressed if muted else seen.findings).append(found)
    lacking = {count: Status.NOT_RUN for count in asked if count not in counts}
    shown = [name for name in grid.rows if name != WHOLE or WHOLE in (split.name for split in splits)]
    seen.tests += [SweptTest(id=grid.id(name), outcomes=grid.outcomes(name) | lacking) for name in shown]
    seen.unchecked += [*bench.gpus.shortfall(due.id, asked), *grid.unchecked(splits)]
    seen.unchecked += [
        Unchecked(what=grid.id(split.name), why=why, gap=True) for split, why in doubts.items()
    ]
    seen.counts.update(counts)
    seen.checked += grid.checked


def _doubt(split: Split, again: SuiteRun) -> str | None:
    case, where = split.in_run(again), on_devices(split.failing[:1])
    if case and case.status is split.case.status:
        return None
    if not again.cases:
        return f"it fails on {where}, but that could not be confirmed: {again.whole.why}"
    return f"flaky: it failed on {where} ({split.case.why}), and a rerun did not fail alike"


def _introduced(
    splits: Sequence[Split], due: Triggered, change: Change, policy: Policy, bench: Bench
) -> Sequence[bool | None]:
    if not splits or not change.base:
        return [None] * len(splits)
    # What `setup` compiled from the head stays installed, so a failure on the base may be the head's.
    is_base = not policy.setup or all(path.endswith(".py") for path in due.files)
    with copy_of(change.base) as root:
        run = cache(partial(bench.run, due.suite, root, ahead=due.import_roots(change.base)))
        return [_compare(split, run, is_base) for split in splits]


def _compare(split: Split, on_base: Callable[[int], SuiteRun], is_base: bool) -> bool | None:
    run = on_base(split.failing[0])
    old = split.in_run(run)
    if old and old.status is split.case.status:
        # Failing where the head passes, too, shows only that the base cannot be built or run here.
        sound = split.in_run(on_base(split.passing[0])) if is_base and split.passing else old
        return False if sound and sound.status is Status.PASSED else None
    return True if run.whole.status is Status.PASSED else None


def _finding(
    group: Sequence[Split], introduced: bool | None, grid: SuiteGrid, due: Triggered, change: Change
) -> Finding:
    first = group[0]
    passes, fails = ("passes", "fails") if len(group) == 1 else ("pass", "fail")
    counts = f"{fails} on {on_devices(first.failing)}"
    if first.passing:
        counts = f"{passes} on {on_devices(first.passing)} and {fails} on {listed(first.failing)}"
    cases = "" if first.name == WHOLE else f"{counted(len(group), 'test')} of "
    lines = [
        f"{cases}the downstream suite {due.suite.name} {counts}",
        f"On {on_devices(first.failing[:1])}, {first.case.why}",
        "This line is where the change that set off the suite begins; the cause may lie elsewhere in it.",
    ]
    if change.base and not introduced:
        lines.append(
            "It could not be compared with the base."
            if introduced is None
            else "The base commit has this too."
        )
    place = due.place(change.base, f"{first.case.why} {first.case.detail}")
    base = f" --base {change.base.commit[:12]}" if change.base else ""
    return Finding(
        kind=Kind.HANG if first.case.status is Status.TIMED_OUT else Kind.FAILS_AT_SCALE,
        evidence=Basis.REPRODUCED,
        level=Level.NOTE if introduced is False else Level.ERROR,
        path=place.path,
        line=place.line,
        message="\n".join(lines),
        tests=tuple(grid.id(split.name) for split in group),
        failing_counts=first.failing,
        passing_counts=first.passing,
        introduced=introduced,
        command=f"ranksweep check{base} --also {due.id} --gpu",
        source=change.head.line(place.path, place.line)[:MAX_SOURCE_CHARS],
        traceback=first.case.detail,
    )
