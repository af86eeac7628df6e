"""Gives each piece of evidence its causing line and its fix."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

from bot.diagnose.evidence import Evidence
from bot.diagnose.examine import Examined
from bot.diagnose.static import RuleResults
from bot.fixes.affected_tests import AffectedTests
from bot.fixes.bisection import Bisection, Regression
from bot.fixes.blame import blame
from bot.fixes.case import FixCase, Solution
from bot.fixes.code import ReachedCode
from bot.fixes.context import EditContext
from bot.fixes.edits import candidates
from bot.fixes.follow_ups import with_failure
from bot.fixes.hunks import ChangeParts
from bot.fixes.offer import fix_of, likeliest, placed, with_blame
from bot.fixes.project import ProjectFiles
from bot.fixes.regressions import on_culprits, on_written_line, reversal
from bot.fixes.search import search
from bot.fixes.trial import EditRunner
from bot.fixes.written_lines import WrittenLines
from bot.model import Fix, Kind, Level, Location
from bot.policy import Policy
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.names import is_test_code
from bot.rules import changed_scope
from bot.rules.evidence import StaticEvidence
from bot.run.requests import Budget, Executor, carry_out
from bot.run.results import RunResult, passing
from bot.run.topology import device_counts
from bot.selection.change import Change

MAX_BEFORE_REVERSAL = 4


class FixFinder:
    def __init__(self, change: Change, policy: Policy, tests: Examined, rules: RuleResults) -> None:
        self._change, self._policy, self._tests, self._grid = change, policy, tests, tests.grid
        self._counted = [
            each for each in sorted(tests.grid.runs) if each.devices in tests.counts or not each.is_plain
        ]
        self._suspected = frozenset(each.location for each in (*rules.reported, *rules.clues))
        self._code = cache(lambda places: ReachedCode(self._project, places))
        self._blame = cache(lambda evidence: blame(self._context(evidence)))

    @cached_property
    def _project(self) -> ProjectFiles:
        return ProjectFiles(self._change.head)

    @cached_property
    def _affected(self) -> AffectedTests:
        return AffectedTests(self._project, self._grid)

    @cached_property
    def _changed(self) -> Mapping[str, Collection[int] | None]:
        return changed_scope(base.diff) if (base := self._change.base) else {}

    @cached_property
    def _parts(self) -> ChangeParts:
        assert self._change.base
        return ChangeParts(self._change.base, self._project)

    @cached_property
    def _written(self) -> WrittenLines:
        assert self._change.base
        return WrittenLines(self._change.base)

    def likely_causes(self, evidence: Evidence) -> list[Location]:
        """Guesses the causing lines without a run, so that a comment there holds with the search off too."""
        context = self._context(evidence)
        if not any(source.mentions_ranksweep for source in context.code.sources):
            return []
        return [edit.location for edit in likeliest(candidates(context))]

    def with_fixes(
        self, evidence: Sequence[Evidence], executor: Executor | None, seconds: float
    ) -> list[Evidence]:
        budget = Budget("finding the cause", seconds)
        regressions = self._bisect(evidence, executor, budget) if executor else {}
        cases = self._cases(evidence, regressions) if self._policy.fix_budget else []
        if cases and executor:
            runner = EditRunner(executor, budget, self._project, self._tests, self._counted)
            search(cases, runner, self._affected.of)
            _fall_back(cases)
            search(cases, runner, self._affected.of)
        case_of = {each: case for case in cases for each in case.evidence}
        found = {
            old: [
                placed(new, case_of[old]) if old in case_of else new
                for new in self._located(old, regressions.get(old))
            ]
            for old in evidence
        }
        known = [_with_known_cause(old, new, found) for old in evidence for new in found[old]]
        return [
            on_written_line(each, self._affected.ran(each.test), self._written, self._change.head)
            if each.introduced
            else each
            for each in known
        ]

    def _bisect(
        self, evidence: Sequence[Evidence], executor: Executor, budget: Budget
    ) -> dict[Evidence, Regression]:
        due = [each for each in evidence if each.introduced and each.level is not Level.NOTE]
        if not due:
            return {}
        bisection = Bisection(self._parts, self._affected.ran, may_run=budget.seconds > 0)
        found = carry_out(bisection.regressions(due), executor.run, budget)
        # An edited test may only have brought an old fault of the library to light.
        return {
            each: regression
            for each, regression in found.items()
            if not regression.is_in_tests or (each.kind is Kind.INDIVISIBLE and not self._blame(each))
        }

    def _located(self, evidence: Evidence, regression: Regression | None) -> list[Evidence]:
        if regression:
            return list(on_culprits(evidence, regression, self._written, self._change.head))
        return [with_blame(evidence, self._blame(evidence))]

    def likely_fix(self, found: StaticEvidence) -> Fix | None:
        """Gives an unverified fix for what a rule suspects."""
        if not self._policy.fix_budget or found.introduced is False or found.kind is Kind.FAILS_AT_SCALE:
            return None
        place = found.location
        code = ReachedCode(self._project, [place], ran=False)
        context = EditContext(
            found.kind,
            place,
            code,
            self._policy.counts,
            next(filter(code.mentions, FRAMEWORKS), None),
            found.size,
            axis=found.axis,
            by_global_rank=found.by_global_rank,
            test=place if is_test_code(place.path) else None,
            suspected=frozenset([place]),
        )
        edit = next((edit for edit in candidates(context) if edit.location == place), None)
        return fix_of(Solution(edit), context) if edit else None

    def _cases(
        self, evidence: Sequence[Evidence], regressions: Mapping[Evidence, Regression]
    ) -> list[FixCase]:
        groups: dict[Hashable, list[Evidence]] = defaultdict(list)
        by_test = defaultdict(list)
        for each in evidence:
            by_test[each.test].append(each)
            if each.level is not Level.NOTE:
                # No edit can be verified for one failure of a test while another is left.
                groups[each.test if each.failure else each].append(each)
        cases = [self._case(group, by_test[group[0].test]) for group in groups.values()]
        for case in cases:
            if found := [(each, regressions[each]) for each in case.evidence if each in regressions]:
                self._keep_to_the_change(case, found)
        return cases

    def _keep_to_the_change(self, case: FixCase, found: Sequence[tuple[Evidence, Regression]]) -> None:
        parts = tuple(dict.fromkeys(part for _, each in found for part in each.parts))
        whole = Regression(parts, tuple({part for _, each in found for part in each.culprits}))
        if case.required:
            case.reversal = reversal(whole, self._located(*found[0])[0].location, self._parts)
        if not whole.is_in_tests:
            changed = {each.file.path: each.lines for each in parts if not each.file.hunks}
            case.context = replace(case.context, is_regression=True, changed={**self._changed, **changed})
        # No edit of ours mends two causes.
        edits = candidates(case.context) if case.required and len(whole.culprits) == 1 else []
        edits.sort(key=lambda edit: not any(part.holds(edit.location) for part in parts))
        case.queue = edits[: MAX_BEFORE_REVERSAL if case.reversal else None]

    def _case(self, group: Sequence[Evidence], of_test: Sequence[Evidence]) -> FixCase:
        # The largest count is the one that most sizes fail at.
        last = max(group, key=lambda each: each.failing[-1])
        row = {on: result for on, result in self._grid.row(last.test).items() if on in self._counted}
        excused = {on for each in of_test if each.failure and each not in group for on in each.failing}
        failed = {on for on, result in row.items() if result.status.is_failure and on > last.baseline}
        failed |= {on for each in group if each.failure for on in each.failing}
        required = sorted({*passing(row)} | failed - excused)
        blames = filter(None, map(self._blame, group))
        context = replace(self._context(last), takes_any_size=any(each.evidence for each in blames))
        first = max([on for on in last.failing if on in required] or required or last.failing)
        return FixCase(tuple(group), context, tuple(required), first, candidates(context) if required else [])

    def _context(self, evidence: Evidence) -> EditContext:
        context = EditContext(
            evidence.kind,
            evidence.location,
            self._code(self._affected.ran(evidence.test) | {*evidence.trail}),
            device_counts(self._counted),
            _framework(self._grid.row(evidence.test).values()),
            error=evidence.name,
            trail=evidence.trail,
            failing=device_counts(evidence.failing),
            passing=device_counts(evidence.passing),
            test=evidence.defined,
            suspected=self._suspected,
            changed=self._changed,
        )
        return with_failure(context, evidence.failure) if evidence.failure else context


def _with_known_cause(old: Evidence, new: Evidence, found: Mapping[Evidence, Sequence[Evidence]]) -> Evidence:
    """A new test that needs the change cannot be bisected, but it may go wrong just where an old one does."""
    if new.causes or new.fix or not new.introduced:
        return new
    alike = (own for other, own in found.items() if (other.name, other.location) == (old.name, old.location))
    known = next((own[0] for own in alike if len(own) == 1 and own[0].culprit), None)
    return replace(new, location=known.location, culprit=known.culprit) if known else new


def _framework(results: Collection[RunResult]) -> str | None:
    """Says whose devices a test used: those of its ranks, of a backend that it started, or simulated ones."""
    if any(result.ranks and result.launch != "processes" for result in results):
        return next(name for name, each in FRAMEWORKS.items() if each.uses_ranks)
    used = [each.framework for result in results for each in result.backends]
    return next(filter(None, [*used, *(result.simulated for result in results)]), None)


def _fall_back(cases: Sequence[FixCase]) -> None:
    """One cause gets one fix: the reversal, unless one of our edits mends every test that it broke."""
    alike = defaultdict(list)
    for case in (each for each in cases if each.reversal):
        alike[case.reversal and case.reversal.splices].append(case)
    for group in alike.values():
        edits = {case.solution.edit.splices if case.solution else None for case in group}
        for case in group if None in edits or len(edits) > 1 else ():
            case.fall_back()
