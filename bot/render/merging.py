"""Joins the reports of a review's shards into the report of the whole."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from bot.diagnose.verdict import verdict
from bot.model import (
    Basis,
    ChangedFunction,
    Finding,
    Level,
    Report,
    Shard,
    Unchecked,
    UsageError,
    Verdict,
    counted,
)
from bot.render.findings import worst_first

_T = TypeVar("_T")
OTHER_SHARDS = Unchecked(
    what="the other shards", why="this is one shard; `ranksweep merge` joins the reports of all", gap=True
)


def merged(reports: Sequence[Report], lost: Sequence[Unchecked] = ()) -> Report:
    """`lost` says why some reports are missing. Of two reports of one shard, the later one counts."""
    by_index = {each.shard.index: each for each in reports if each.shard}
    # A shard that could not even start does not know its number.
    causes = [*lost, *(item for each in reports if not each.shard for item in each.unchecked if item.gap)]
    if any(not each.shard and each.verdict is not Verdict.COULD_NOT_CHECK for each in reports):
        raise UsageError("one of the reports is not that of a shard; make them with `check --shard I/N`")
    if not by_index:
        nothing = Unchecked(what="the change", why="no shard has given a report", gap=True)
        return Report(verdict=Verdict.COULD_NOT_CHECK, unchecked=(nothing, *causes))
    parts = [by_index[index] for index in sorted(by_index)]
    shards = [each.shard for each in parts if each.shard]
    if len({(r.head, r.base, r.platform, s.total) for r, s in zip(parts, shards, strict=True)}) > 1:
        raise UsageError("the reports differ in their commits, their platform or their number of shards")
    missing = [*_missing(shards)]
    unchecked = [*missing, *(causes if missing else ()), *(item for each in parts for item in each.unchecked)]
    unchecked = [each for each in dict.fromkeys(unchecked) if each != OTHER_SHARDS]
    coverage = [_function(each) for each in _grouped((f.label, f) for part in parts for f in part.coverage)]
    gaps = [Unchecked(what=each.label, why=each.gap, gap=True) for each in coverage if each.gap]
    findings, checked = _findings(f for part in parts for f in part.findings), sum(s.checked for s in shards)
    has_failed_to_run = bool(missing) or any(each.verdict is Verdict.COULD_NOT_CHECK for each in parts)
    overrides = _grouped(((o.kind, o.path, o.line), o) for part in parts for o in part.overrides)
    whole = {
        "verdict": verdict(
            findings,
            unchecked if checked else (),
            shards[0].fail_on,
            due=has_failed_to_run,
            checked=checked,
            is_covered=not gaps and not any(each.gap for each in unchecked),
            fail_on_gaps=shards[0].fail_on_gaps,
        ),
        "findings": findings,
        "suppressed": _findings(f for part in parts for f in part.suppressed),
        "tests": tuple(test for each in parts for test in each.tests),
        "training": tuple(run for each in parts for run in each.training),
        "unchecked": (*unchecked, *gaps),
        "coverage": tuple(coverage),
        "overrides": tuple(max(alike, key=lambda each: each.hides) for alike in overrides),
        "counts": tuple(sorted({count for each in parts for count in each.counts})),
        "shard": None,
    }
    return parts[0].model_copy(update=whole)


def _missing(shards: Sequence[Shard]) -> Iterator[Unchecked]:
    total, known = shards[0].total, {each.index for each in shards}
    for index in (each for each in range(1, total + 1) if each not in known):
        yield Unchecked(what=str(Shard(index=index, total=total)), why="its report is missing", gap=True)
    if len({each.selection for each in shards}) > 1:
        why = "the shards selected different tests, so some may have run in none; give all the same arguments"
        yield Unchecked(what="the selection", why=why, gap=True)


def _grouped(pairs: Iterable[tuple[Hashable, _T]]) -> list[list[_T]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return list(groups.values())


def _function(views: Sequence[ChangedFunction]) -> ChangedFunction:
    """A line is missed only if each shard that ran the function on several devices has missed it."""
    several = [each for each in views if each.devices > 1]
    best = min(
        views, key=lambda each: (bool(each.gap), each.devices < 2, len(each.missed_lines), -each.devices)
    )
    if not several:
        return best
    missed = tuple(line for line in best.missed_lines if all(line in each.missed_lines for each in several))
    judges = tuple(sorted({judge for each in several for judge in each.judged_by}))
    joined = {"devices": max(each.devices for each in several), "missed_lines": missed, "judged_by": judges}
    return best.model_copy(update={**joined, "gap": best.gap if missed or not judges else ""})


def _findings(found: Iterable[Finding]) -> tuple[Finding, ...]:
    """Gives one finding for each cause, worst first. What a run has shown replaces a rule's suspicion."""
    groups = _grouped(
        ((each.kind, each.location, each.evidence, each.level is Level.NOTE), each) for each in found
    )
    joined = [_finding(each) for each in groups]
    shown = {each.location for each in joined if each.evidence is Basis.REPRODUCED}
    kept = (each for each in joined if each.evidence is Basis.REPRODUCED or each.location not in shown)
    return worst_first(kept)


def _finding(alike: Sequence[Finding]) -> Finding:
    first, *others = sorted(alike, key=lambda each: (list(Level).index(each.level), not each.fix))
    tests = tuple(dict.fromkeys(test for each in (first, *others) for test in each.tests))
    if tests == first.tests:
        return first
    failing = sorted({count for each in alike for count in each.failing_counts})
    passing = (count for count in first.passing_counts if count not in failing)
    more = f"Other shards show it in {counted(len(tests) - len(first.tests), 'more test')}."
    joined = {"tests": tests, "failing_counts": tuple(failing), "passing_counts": tuple(passing)}
    return first.model_copy(update={**joined, "message": f"{first.message}\n{more}"})
