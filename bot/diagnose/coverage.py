"""Decides whether each changed function ran on several devices, and whether its results were judged."""

import math
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from bot.analysis.codebase import Codebase
from bot.diagnose.assertions import has_assertion
from bot.diagnose.evidence import Evidence
from bot.diagnose.judges.base_values import UnlikeTheBase, compared_with_base
from bot.diagnose.judges.differences import ChangedValue, compared_functions
from bot.diagnose.judges.training.one_device import is_trained
from bot.diagnose.judges.training.replicas import DriftingReplicas
from bot.diagnose.reach import is_beside_training
from bot.model import ChangedFunction, Level, Location, Status, Unchecked, listed
from bot.probe.names import is_test_code
from bot.probe.protocol import LIFTED, Point, Reached
from bot.rules.changed_code import MODULE, Step, WatchedFunction
from bot.rules.dependence import Need
from bot.run.requests import Mode
from bot.run.results import Grid, RunResult
from bot.selection.entries import SCRIPT_PREFIX

_HOW = {
    Need.COUNT: "with a count above 1",
    Need.DEVICES: "on all the devices that there are",
    Need.RANKS: "in a process group with a rank for each device",
}
_MAX_LINES = 8
_ON_ONE_HOST = (
    "it goes by the number of hosts, and ran on one only; add a script or a test that a launcher starts, "
    "or set `hosts: [1]`"
)


@dataclass(frozen=True)
class _Visit:
    """One test's way through a function, on one topology."""

    test: str
    result: RunResult
    reached: Sequence[Reached]
    # The devices that the test had asked for, and the most ranks that the function was replayed for.
    devices: int
    replayed: int
    hosts: int

    @property
    def has_equal_ranks(self) -> bool:
        """Whether each rank ran the same one-rank test, and none was seen to hold a part of its own."""
        is_lifted = self.result.launch in LIFTED
        return is_lifted and not any(each.combines for each in self.result.joint_calls)

    def size(self, need: Need, point: Point | None = None) -> int:
        """Gives the number of devices on which this point, or else any, ran for code with that need."""
        there = [each for each in self.reached if point in (None, each.point)]
        ranks = [1 if each.lone_group else each.ranks for each in there]
        # Code that has a mesh runs on that, however many devices there are.
        devices = min(self.devices, _on_meshes(there) or _on_meshes(self.reached) or self.devices)
        sizes = [1, *ranks, self.replayed]
        sizes += [devices] if need is not Need.RANKS and not any(ranks) else []
        sizes += [each.given for each in self.reached] if need is Need.COUNT else []
        return max(sizes) if ranks else 0


def _on_meshes(reached: Sequence[Reached]) -> int:
    return max((math.prod(size for _, size in each.axes) for each in reached if each.axes), default=0)


def coverage(
    functions: Sequence[WatchedFunction],
    grid: Grid,
    evidence: Sequence[Evidence],
    head: Codebase,
    may_use_hosts: bool,
) -> Iterator[tuple[ChangedFunction, Unchecked | None]]:
    visits, defined = _visits(functions, grid), grid.defined
    failing = {each.test for each in evidence if each.failure or each.level is Level.ERROR}
    # A difference that was passed over, as noise or as a partial result, vouches for nothing.
    differing = {each.test for each in evidence if isinstance(each, ChangedValue)}
    asserts = cache(partial(has_assertion, head))
    compared = cache(lambda test: compared_functions(grid.row(test), only_equal=test not in differing))
    unlike = {each.test for each in evidence if isinstance(each, UnlikeTheBase)}
    as_on_base = cache(lambda test: compared_with_base(grid.row(test), only_equal=test not in unlike))
    trains = cache(lambda test: is_trained(grid.row(test)))
    drifting = {each.test for each in evidence if isinstance(each, DriftingReplicas)}
    is_cut_short = any(each.gap for each in grid.results)
    scripts = {at.path for test, at in defined.items() if test.startswith(SCRIPT_PREFIX)}
    for function in functions:
        own = visits[function]
        ended = [each for each in own if each.result.status is Status.PASSED or each.test in failing]
        several = [each for each in ended if each.size(function.need) > 1]
        # A failure that is reported has kept the rest from running.
        is_reported = any(each.result.status.is_failure and each.test in failing for each in own)
        missed = [] if is_reported else _missed(function, ended, several)
        judges = {
            judge
            for each in several
            for judge in _judges(function, each, defined[each.test], asserts, compared)
        }
        for each in several:
            if not is_beside_training(function, each.result):
                judges |= {"training"} if each.test in drifting or trains(each.test) else set()
            elif not each.has_equal_ranks and function.holds(as_on_base(each.test)):
                judges.add("base")
        if function.holds([each.location for each in evidence if each.on_base.mode is Mode.UNEQUAL]):
            judges.add("base")
        why = _why_missed(function, missed, own, is_cut_short) if missed else ""
        why += _as_a_script(function, head, scripts) if missed and not own else ""
        if several and not (judges or missed or is_reported):
            why = _why_unjudged(function, several)
        is_on_one_host = may_use_hosts and not any(each.hosts > 1 for each in ended)
        if function.needs_hosts and is_on_one_host and not (why or is_reported):
            why = _ON_ONE_HOST
        found = ChangedFunction(
            name=function.name,
            path=function.location.path,
            line=function.location.line,
            devices=max((each.size(function.need) for each in ended), default=min(1, len(own))),
            missed_lines=tuple(sorted({step.point.place.line for step in missed})),
            judged_by=tuple(sorted(judges)),
            gap=why,
        )
        yield found, Unchecked(what=found.label, why=why, gap=True) if why else None


def _visits(functions: Sequence[WatchedFunction], grid: Grid) -> dict[WatchedFunction, list[_Visit]]:
    owners = {step.point: number for number, each in enumerate(functions) for step in each.steps}
    found: list[list[_Visit]] = [[] for _ in functions]
    for test in grid.defined if functions else ():
        row = grid.row(test)
        replays = [each for result in row.values() for each in result.replays]
        # A test that holds only at its own size says nothing of the code that it runs at another.
        for topology, result in (each for each in row.items() if not each[1].is_varied or not each[1].why):
            reached = defaultdict(list)
            for each in (each for each in result.reached if each.point in owners):
                reached[owners[each.point]].append(each)
            for number, points in reached.items():
                own = (each for each in replays if functions[number].holds((each.place, *each.lines)))
                replayed = max((count for each in own for count in each.counts), default=0)
                devices = (
                    1 if _is_given_one(functions[number], points) else result.devices_asked_for(topology)
                )
                found[number].append(_Visit(test, result, points, devices, replayed, topology.hosts))
    return dict(zip(functions, found, strict=True))


def _is_given_one(function: WatchedFunction, reached: Sequence[Reached]) -> bool:
    """Whether it only computes with a count, and that is 1, whatever the test or a module has asked for."""
    only_computes = function.need is Need.COUNT and not function.need_of_class
    return only_computes and not _on_meshes(reached) and max(each.given for each in reached) == 1


def _missed(function: WatchedFunction, ended: Sequence[_Visit], several: Sequence[_Visit]) -> list[Step]:
    """A step with no need of its own may be for one device alone, so it only has to run."""
    changed = [step for step in function.steps if step.is_changed]
    if not several:
        return [step for step in changed if step.need] or changed or [function.steps[0]]
    unrun = [step for step in changed if not any(each.size(step.need, step.point) for each in ended)]
    alone = [step for step in changed if all(each.size(step.need, step.point) < 2 for each in ended)]
    due = [step for step in alone if step.need or (step.is_related and step in unrun)]
    return due or (unrun if len(unrun) == len(changed) else [])


def _judges(
    function: WatchedFunction,
    visit: _Visit,
    defined: Location,
    asserts: Callable[[Location, bool], bool],
    compared: Callable[[str], Collection[Location]],
) -> Iterator[str]:
    testers = (at for at in visit.result.ran if is_test_code(at.path))
    # Of a program that the test starts, little but its exit status is known.
    own = [] if visit.test.startswith(SCRIPT_PREFIX) else [defined]
    # Other code may well be about sizes, and the values of one process are compared as a rule.
    of_values = function.need is Need.RANKS
    can_fail = not (function.lost_a_collective and visit.has_equal_ranks)
    is_asserted = can_fail and any(asserts(at, of_values) for at in (*own, *testers))
    if visit.result.status.is_failure or is_asserted:
        yield "assertions"
    # Values that never depended on the count are equal whatever the function does.
    is_compared = visit.devices > 1 or max(visit.result.ranks, default=1) > 1
    if is_compared and function.holds(compared(visit.test)):
        yield "values"
    if visit.replayed:
        yield "replay"


def _why_unjudged(function: WatchedFunction, several: Sequence[_Visit]) -> str:
    if all(each.test.startswith(SCRIPT_PREFIX) for each in several):
        return "a script ran it on several devices, but nothing judged its results; add a test"
    if function.lost_a_collective and all(each.has_equal_ranks for each in several):
        return (
            "it has lost a collective, and ran only on ranks with equal data, which cannot show that one is "
            "missing; add a test that gives each rank its own"
        )
    return (
        "it ran on several devices, but no test of it asserts a value, and its results could not be "
        "compared between counts; assert its result"
    )


def _as_a_script(function: WatchedFunction, head: Codebase, scripts: Collection[str]) -> str:
    path = function.location.path
    if path in scripts:
        return ", or give the script the arguments and `steps` to get there"
    source = head.read_or_empty(path)
    if b"__main__" not in source and function.name != MODULE:
        return ""
    start = (
        "torchrun --nproc-per-node {count}" if b"torch" in source and b"spawn(" not in source else "python"
    )
    return f", or add `- run: {start} {shlex.quote(path)}` to the config's `scripts`"


def _why_missed(
    function: WatchedFunction, missed: Sequence[Step], visits: Sequence[_Visit], is_cut_short: bool
) -> str:
    need, points = max(step.need for step in missed) or function.need, {step.point for step in missed}
    there = [each for each in visits if any(reached.point in points for reached in each.reached)]
    lines = sorted({point.place.line for point in points})
    shown = listed(
        [*lines[:_MAX_LINES], *([f"{len(lines) - _MAX_LINES} more"] if lines[_MAX_LINES:] else ())]
    )
    what = f"line{'s' * (len(lines) > 1)} {shown}"
    if all(point.is_branch for point in points):
        what = f"a branch on {what}"
    if any(each.result.status is Status.NEEDS_GPU for each in visits):
        return (
            f"a test that runs it needs a GPU, so {what} did not run to the end on several; review it on GPUs"
        )
    if there and not any(each.result.status is Status.PASSED for each in there):
        return f"{what} ran only in tests that did not pass, such as {there[0].test}; make one of them pass"
    on_meshes = [each for visit in there for each in visit.reached if each.point in points]
    if groups := sorted({each.lone_group for each in on_meshes if each.lone_group.isidentifier()}):
        alone = f"{what} ran only with one rank in `{groups[0]}`"
        return f"{alone}, as in {there[0].test}; add a test with more ranks there"
    if axes := sorted({name for each in on_meshes for name in each.axis_names if (name, 1) in each.axes}):
        sizes = ", ".join(f"{name}=1" for name in axes[:_MAX_LINES])
        return f"{what} ran only with {sizes}, as in {there[0].test}; add a test with more devices there"
    close = f"add a test that runs {'that' if visits else 'it'} {_HOW[need]}"
    close += ", or let the tests run that were not checked" * is_cut_short
    if there:
        return f"{what} ran only on one device, as in {there[0].test}; {close}"
    return f"{what} never ran; {close}" if visits else f"no test ran it; {close}"
