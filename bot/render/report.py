"""Puts the report together from what a review has found out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bot.diagnose.evidence import Evidence, NotChecked
from bot.diagnose.examine import Examined
from bot.diagnose.grouping import by_cause
from bot.diagnose.static import RuleResults
from bot.diagnose.suppress import Suppressions
from bot.diagnose.training import judged_training
from bot.diagnose.verdict import verdict
from bot.model import (
    Basis,
    ChangedFunction,
    Finding,
    Fix,
    Override,
    Platform,
    Report,
    Shard,
    Status,
    SweptTest,
    Unchecked,
)
from bot.policy import Policy
from bot.render.failures import summary
from bot.render.findings import reproduced, suspected, with_hint_to_suppress, worst_first
from bot.render.merging import OTHER_SHARDS
from bot.rules.evidence import StaticEvidence
from bot.run.failure import at_last
from bot.run.gpus import Gpus
from bot.run.results import entry_id
from bot.run.topology import Topology, named
from bot.selection.change import Change


@dataclass(frozen=True)
class Account:
    """What the review reached, and what it did not."""

    functions: tuple[ChangedFunction, ...]
    # Those that the project or its config leave. The check itself has run as it should.
    gaps: Sequence[Unchecked]
    overrides: tuple[Override, ...]
    # What could not be started, or finished.
    not_run: Sequence[Unchecked]
    shard: Shard | None = None


def findings_of(
    evidence: Sequence[Evidence],
    static: Mapping[StaticEvidence, Fix | None],
    change: Change,
    gpus: Gpus | None,
) -> tuple[Finding, ...]:
    """Gives one finding for each cause, worst first."""
    head, options = change.head, ["--gpu"] if gpus else []
    found = [reproduced(group, head, bool(change.base), options) for group in by_cause(evidence, head)]
    found += [suspected(each, head, fix) for each, fix in static.items()]
    comments = Suppressions(head)
    return worst_first(with_hint_to_suppress(each, comments.kinds_at(each.location)) for each in found)


def write_report(
    change: Change,
    policy: Policy,
    gpus: Gpus | None,
    sweeps: Sequence[Examined],
    rules: RuleResults,
    findings: tuple[Finding, ...],
    suppressed: tuple[Finding, ...],
    account: Account,
    static_only: bool,
) -> Report:
    """The first sweep is of the project's own tests."""
    unchecked = [item for sweep in sweeps for item in _unchecked(sweep, gpus)]
    # A file gets one reason, and the one from running it is the best.
    told = {item.what for item in unchecked}
    # Tests may get to a file in ways that selection does not see.
    reached = {each.path for each in findings if each.evidence is Basis.REPRODUCED}
    reached |= {each.path for each in account.functions if each.devices}
    not_run = [item for item in account.not_run if item.gap or item.what not in reached]
    unchecked += {
        item.what: item for item in [*rules.unchecked, *not_run][::-1] if item.what not in told
    }.values()
    if gpus:
        # There is no later lane to leave a test to.
        unchecked = [item.model_copy(update={"gap": item.gap or item.needs_gpu}) for item in unchecked]
    counts, probes = (gpus.fitting(policy.counts), ()) if gpus else (policy.counts, policy.probes)
    ran = {each.devices for sweep in sweeps if sweep.grid.defined for each in sweep.grid.runs} - {*probes}
    due = bool(sweeps[0].grid.defined or sweeps[0].unchecked)
    checked = rules.files_read if static_only else sum(sweep.checked for sweep in sweeps)
    gaps, shard = account.gaps, account.shard
    if shard:
        # Whether a function was reached shows only when the reports are joined.
        functions = {each.label for each in account.functions}
        gaps = [*(each for each in gaps if each.what not in functions), OTHER_SHARDS]
        decisive = {"checked": checked, "fail_on": policy.fail_on, "fail_on_gaps": policy.fail_on_gaps}
        shard = shard.model_copy(update=decisive)
    return Report(
        verdict=verdict(
            findings,
            unchecked,
            policy.fail_on,
            due=due,
            checked=checked,
            is_covered=not gaps,
            fail_on_gaps=policy.fail_on_gaps and not shard,
        ),
        findings=findings,
        tests=tuple(test for sweep in sweeps for test in _tests(sweep, gpus)),
        unchecked=(*unchecked, *gaps),
        coverage=account.functions,
        training=tuple(judged_training(sweeps[0])),
        overrides=account.overrides,
        suppressed=suppressed,
        counts=tuple(sorted(ran)) or counts,
        probe_counts=probes,
        static_only=static_only,
        head=change.head_commit,
        base=change.base.commit if change.base else None,
        platform=gpus.platform if gpus else Platform.CPU,
        devices=len(gpus.ids) if gpus else None,
        shard=shard,
    )


def _tests(sweep: Examined, gpus: Gpus | None) -> Iterator[SweptTest]:
    lacking = {count: Status.NOT_RUN for count in sweep.counts if gpus and not gpus.fitting([count])}
    shown = {each.test for each in sweep.evidence}
    # A command as a whole is listed only if it is what failed.
    for test in (test for test in sweep.grid.defined if test != entry_id(test) or test in shown):
        row = sweep.grid.row(test)
        # A test for several processes has no result on one host.
        outcomes = {on.devices: row.get(Topology(on.devices), result).status for on, result in row.items()}
        others = {str(on): result.status for on, result in row.items() if not on.is_plain}
        yield SweptTest(
            id=test,
            outcomes=outcomes | lacking,
            topologies=others,
            cached=any(each.reused for each in row.values()),
        )


def _unchecked(sweep: Examined, gpus: Gpus | None) -> Iterator[Unchecked]:
    if gpus and sweep.entries:
        yield from gpus.shortfall(
            sweep.entries[0].id if sweep.entries[0].label else "the tests", sweep.counts
        )
    yield from map(_worded, sweep.unchecked)


def _worded(item: NotChecked) -> Unchecked:
    why = item.why + (summary(item.failure) if item.failure else "")
    frames = item.failure.frames if item.failure and not item.failure.is_of_ranks else ()
    why += at_last(frames)
    why += f" (on {named(item.topologies)})" if item.topologies else ""
    return Unchecked(what=item.what, why=why, gap=item.gap, needs_gpu=item.needs_gpu)
