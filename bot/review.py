"""The steps of one review of a checkout. It knows nothing of GitHub."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from bot.diagnose.base import compare_with_base, screen_by_base
from bot.diagnose.confirm import confirm
from bot.diagnose.coverage import coverage
from bot.diagnose.evidence import Evidence, NotChecked
from bot.diagnose.examine import Examined, detect, failing_tests, seen_tests, unconfirmed_failures
from bot.diagnose.grouping import without_consequences, without_repeats
from bot.diagnose.hash_seeds import at_the_set, vary_hash_seeds
from bot.diagnose.judges.base_values import UnlikeTheBase
from bot.diagnose.judges.derived_sizes import ChangedWithLayout
from bot.diagnose.judges.failures import FailingTest
from bot.diagnose.missing_launchers import add_launchers
from bot.diagnose.overrides import added_overrides
from bot.diagnose.placing import place_evidence
from bot.diagnose.reach import functions_to_watch, points_of, reached_functions, with_gaps
from bot.diagnose.settings import gaps_in_settings
from bot.diagnose.short_scripts import lengthen_short_scripts
from bot.diagnose.static import RuleResults, apply_rules
from bot.diagnose.suppress import Suppressions
from bot.diagnose.training import unjudged_training
from bot.diagnose.unchecked import checked, unchecked
from bot.diagnose.unjudged import add_base_results, worth_following
from bot.diagnose.variations import Variations
from bot.diagnose.widening import widen_meshes
from bot.fixes.finder import FixFinder
from bot.model import STOPPED, Finding, Report, Shard, Unchecked
from bot.policy import Policy
from bot.probe.start.handover import SEED_VARIABLE
from bot.render.report import Account, findings_of, write_report
from bot.rules.changed_code import WatchedFunction
from bot.rules.evidence import StaticEvidence
from bot.run.first_failures import following_failures
from bot.run.requests import Budget, Executor, Mode, carry_out, requests_for
from bot.run.results import Grid
from bot.run.topology import plain
from bot.selection.change import Change, triggered
from bot.selection.entries import Entry
from bot.selection.extra_tests import ExtraTests
from bot.selection.history import remember
from bot.selection.shards import digest_of, share_of

log = logging.getLogger(__name__)

# The service and the workflow allow a review this many times its `budget`.
BUDGETS = 3
# Whoever sends SIGTERM sends SIGKILL soon after.
SECONDS_ONCE_STOPPED = 2
_ONLY_ON_GPUS = "needs a GPU: downstream suites run only with --gpu"


def review(
    change: Change,
    policy: Policy,
    executor: Executor | None,
    extra: ExtraTests | None = None,
    deadline: float = math.inf,
    shard: Shard | None = None,
    announce: Callable[[Sequence[Finding]], None] | None = None,
) -> Report:
    """With no executor, only the rules are applied. No edit is tried after `deadline` (wall clock).

    `announce` gets findings as soon as they are confirmed, with no fix yet, and may get one twice.
    """
    started, head, gpus = time.time(), change.head, executor.gpus if executor else None

    # Select: the tests that the change reaches, and the downstream suites that it sets off.
    change = replace(change, selection=extra.selection) if extra else change
    suites = list(triggered(change, policy, extra.suites if extra else ()))
    whole = change.selection
    if shard:
        change, suites = replace(change, selection=share_of(whole, head, shard)), suites * (shard.index == 1)

    # Run, detect, confirm, and compare with the base.
    if executor and not gpus:
        entries, trying = change.selection.entries, Budget("timing scripts", policy.budget / 4)
        if max(policy.counts) > 1:
            entries = carry_out(add_launchers(entries, head), executor.run, trying)
        entries = carry_out(
            lengthen_short_scripts(entries, plain(policy.counts)[0], head), executor.run, trying
        )
        change = replace(change, selection=replace(change.selection, entries=entries))
    functions = functions_to_watch(change, policy) if executor else []
    tests = _examine(
        change.selection.entries if executor else (), change, policy, executor, functions, announce
    )
    if head.memo.is_on and not gpus:
        remember(head, seen_tests(tests.grid))
    sweeps = [tests, *(_examine([suite], change, policy, executor) for suite in suites if gpus)]

    # Read the code for what no test showed, and join what is suspected with what was seen.
    for_rules = SECONDS_ONCE_STOPPED if executor and executor.is_stopped else math.inf
    placed = _place(change, policy, tests, for_rules)
    if announce:
        announce(findings_of(placed.evidence, {}, change, gpus))

    # Find the cause: the part of the change, or the smallest edit, without or with which the tests pass.
    # Trying edits gets only the time that the verdict has left over, so it never costs the report.
    left = min(deadline, started + BUDGETS * policy.budget) - time.time()
    seconds = min(policy.gpu.fix_budget if gpus else policy.fix_budget, left)
    evidence, unsearched = _with_fixes(placed, executor, seconds)
    evidence += [each for sweep in sweeps[1:] for each in sweep.evidence]
    comments = Suppressions(head)
    muted = placed.muted + [
        each for each in evidence if comments.cover(each.kind, [each.location, each.culprit or each.location])
    ]
    evidence = [each for each in evidence if each not in muted]
    causes = {place for each in (*evidence, *muted) for place in each.causes}
    static = [each for each in placed.static if each.location not in causes]
    fixes = {each: placed.finder.likely_fix(each) for each in static if not comments.silence(each)}

    # Account for the changed code, and report.
    reached, may_use_hosts = reached_functions(functions, tests.grid, change), policy.hosts != (1,)
    covered = dict(coverage(reached, tests.grid, tests.evidence, head, may_use_hosts and not gpus))
    findings = findings_of(evidence, fixes, change, gpus)
    suppressed = findings_of(muted, {each: None for each in static if each not in fixes}, change, gpus)
    not_run = [
        Unchecked(what=each.id, why=_ONLY_ON_GPUS, needs_gpu=True) for each in suites[::-1] if not gpus
    ]
    not_run += change.selection.unchecked if executor or change.named == () else ()
    not_run += extra.missing(tests.grid.defined) if extra else ()
    not_run += [Unchecked(what="the rest", why=STOPPED, gap=True)] * bool(executor and executor.is_stopped)
    account = Account(
        functions=tuple(covered),
        gaps=(*gaps_in_settings(change, policy, bool(executor)), *filter(None, covered.values())),
        overrides=tuple(added_overrides(change.base, suppressed, evidence)),
        not_run=[*not_run, *unsearched],
        shard=shard and shard.model_copy(update={"selection": digest_of(whole)}),
    )
    return write_report(
        change, policy, gpus, sweeps, placed.rules, findings, suppressed, account, not executor
    )


@dataclass(frozen=True)
class _Placed:
    rules: RuleResults
    finder: FixFinder
    # What runs have shown: to report, and suppressed by a comment. Then what only a rule suspects.
    evidence: list[Evidence]
    muted: list[Evidence]
    static: list[StaticEvidence]


def _place(change: Change, policy: Policy, tests: Examined, seconds: float = math.inf) -> _Placed:
    rules = apply_rules(change, tests.grid, tests.evidence, policy, seconds)
    evidence, static = place_evidence(tests.evidence, rules, tests.grid, change.head)
    evidence = without_consequences([at_the_set(each, change) for each in evidence], tests.grid)
    comments, finder = Suppressions(change.head), FixFinder(change, policy, tests, rules)
    muted = [each for each in evidence if comments.silence(each, finder.likely_causes(each))]
    return _Placed(rules, finder, [each for each in evidence if each not in muted], muted, static)


def _with_fixes(
    placed: _Placed, executor: Executor | None, seconds: float
) -> tuple[list[Evidence], list[Unchecked]]:
    """The findings are confirmed by now, so a fault of ours in the search must not lose them."""
    try:
        return placed.finder.with_fixes(placed.evidence, executor, seconds), []
    except Exception as error:
        log.exception("the search for causes and fixes failed")
        why = f"ranksweep's search for them ended in an error of its own ({type(error).__name__})"
        return [*placed.evidence], [Unchecked(what="causes and fixes", why=why)]


def _announce_early(
    change: Change,
    policy: Policy,
    executor: Executor,
    announce: Callable[[Sequence[Finding]], None],
    confirmed: list[Evidence],
    grid: Grid,
    budget: Budget,
) -> None:
    """Takes some failures through the same steps as the review will, while the sweep goes on."""
    entries = change.selection.entries
    failing = FailingTest.detect(grid, {each.id: each for each in entries}, plain(policy.counts))
    evidence = carry_out(confirm(list(failing), grid, change.head), executor.run, budget)[0]
    confirmed += evidence
    if change.base:
        evidence = carry_out(compare_with_base(evidence, change.base), executor.run, budget)
    if evidence and time.monotonic() < budget.end:
        placed = _place(change, policy, Examined(entries, policy.counts, grid, evidence, (), 0))
        announce(findings_of(placed.evidence, {}, change, executor.gpus))


def _examine(
    entries: Sequence[Entry],
    change: Change,
    policy: Policy,
    executor: Executor | None,
    functions: Sequence[WatchedFunction] = (),
    announce: Callable[[Sequence[Finding]], None] | None = None,
) -> Examined:
    """Each step has a budget of its own, so that a long sweep leaves time to confirm what it found."""
    counts = (entries[0].counts if entries else ()) or policy.counts
    policy = policy.model_copy(update={"counts": counts})
    policy = executor.gpus.narrow(policy) if executor and executor.gpus else policy
    if not executor or not entries or not policy.counts:
        return Examined(entries, counts, Grid(), (), (), 0)
    head, watched, end = change.head, points_of(functions), time.monotonic() + BUDGETS * policy.budget

    requests = requests_for(entries, dict.fromkeys(plain(policy.all_counts)), head, Mode.SURVEY)
    confirmed: list[Evidence] = []
    early = announce and partial(_announce_early, change, policy, executor, announce, confirmed)
    with following_failures(plain(policy.counts), policy.budget, early) if early else nullcontext() as take:
        sweeping = Budget("sweeping", policy.budget, take)
        grid = executor.run([replace(each, watched=watched) for each in requests], sweeping)
    if not entries[0].label:
        varying = Budget("trying other topologies", max(sweeping.end - time.monotonic(), policy.budget / 4))
        variations = Variations(grid, change, policy, functions, bool(executor.gpus))
        entries = carry_out(variations.plan(), executor.run, varying)
        if not executor.gpus:
            carry_out(widen_meshes(grid, change, policy.counts, functions), executor.run, varying)
        if SEED_VARIABLE not in policy.env:
            carry_out(vary_hash_seeds(grid, entries, change), executor.run, varying)
    counted = [*plain(policy.counts), *(each for each in grid.runs if not each.is_plain)]
    detected = detect(grid, entries, counted, head)
    detected = worth_following(detected, functions, bool(change.base))
    asking = Budget("running the base", max(sweeping.end - time.monotonic(), policy.budget / 4))
    unanswered: list[NotChecked] = []
    if change.base:
        detected, unanswered = carry_out(screen_by_base(detected, change.base), executor.run, asking)
    if change.base and functions and not executor.gpus:
        carry_out(add_base_results(grid, entries, functions, detected, change.base), executor.run, asking)
        by_id = {each.id: each for each in entries}
        detected += UnlikeTheBase.detect(grid, by_id, counted)
        known = {each.test for each in detected}
        detected += [
            each for each in ChangedWithLayout.detect(grid, by_id, counted) if each.test not in known
        ]
    confirming = Budget("confirming", policy.budget)
    evidence, doubts = carry_out(confirm(detected, grid, head, confirmed), executor.run, confirming)
    executor.discard(unconfirmed_failures(grid, counted, evidence))
    if change.base:
        comparing = Budget("comparing with the base", min(policy.budget, end - time.monotonic()))
        evidence = carry_out(compare_with_base(evidence, change.base), executor.run, comparing)
    evidence = without_repeats(evidence)

    failing = failing_tests([*(each for each in detected if not each.needs_sound_base), *evidence])
    left_open = [*with_gaps(unchecked(grid, entries, counted, failing), grid, change), *unanswered, *doubts]
    left_open += unjudged_training(grid, entries, {each.test for each in evidence})
    return Examined(
        entries, counts, grid, evidence, left_open, checked(grid, failing, failing_tests(evidence))
    )
