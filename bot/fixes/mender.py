"""Gives each symptom its causing line and its fix."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

from bot.diagnose.lab import Lab
from bot.diagnose.reading import Suspicions
from bot.diagnose.symptom import Sign, Symptom
from bot.fixes.blame import Blame, blame
from bot.fixes.code import ReachedCode
from bot.fixes.context import EditContext
from bot.fixes.edits import candidates
from bot.fixes.facts import facts
from bot.fixes.offer import fix_of, likeliest, placed, with_blame
from bot.fixes.problem import Problem, Remedy
from bot.fixes.project import ProjectFiles
from bot.fixes.search import search
from bot.fixes.trial import Bench
from bot.fixes.users import Users
from bot.model import Fix, Location, Status
from bot.probe.job import is_test_code
from bot.rules import changed_scope
from bot.rules.evidence import StaticEvidence
from bot.run.results import Grid, Result


class Mender:
    def __init__(self, lab: Lab, grid: Grid, rules: Suspicions) -> None:
        self._lab, self._grid = lab, grid
        self._suspected = frozenset(each.location for each in (*rules.reported, *rules.clues))
        self._code, self._blame = cache(self._code_at), cache(self._find_blame)

    @cached_property
    def _project(self) -> ProjectFiles:
        return ProjectFiles(self._lab.change.head)

    @cached_property
    def _users(self) -> Users:
        return Users(self._project, self._grid)

    @cached_property
    def _changed(self) -> Mapping[str, Collection[int] | None]:
        return changed_scope(base.diff) if (base := self._lab.change.base) else {}

    def likely_causes(self, symptom: Symptom) -> list[Location]:
        """A comment on the causing line must hold whether or not the search runs, so this runs nothing."""
        context = self._fault(symptom)
        if not any(source.mentions_ranksweep for source in context.code.sources):
            return []
        return [edit.location for edit in likeliest(candidates(context))]

    def mended(self, symptoms: Sequence[Symptom]) -> list[Symptom]:
        problems = self._problems(symptoms) if self._lab.policy.fix_budget else []
        if problems:
            search(problems, Bench(self._lab, self._project, self._grid), self._users.of)
        solving = {symptom: each for each in problems for symptom in each.symptoms}
        blamed = ((each, with_blame(each, self._blame(each))) for each in symptoms)
        return [placed(new, solving[old]) if old in solving else new for old, new in blamed]

    def likely_fix(self, suspicion: StaticEvidence) -> Fix | None:
        if not self._lab.policy.fix_budget or suspicion.introduced is False:
            return None
        place = suspicion.location
        code = ReachedCode(self._project, [place], ran=False)
        context = EditContext(
            suspicion.kind,
            place,
            code,
            self._lab.policy.counts,
            "jax" if code.mentions("jax") else "torch" if code.mentions("torch") else None,
            suspicion.size,
            **facts(suspicion.message),
            test=place if is_test_code(place.path) else None,
            suspected=frozenset([place]),
        )
        edit = next((edit for edit in candidates(context) if edit.location == place), None)
        return fix_of(Remedy(edit), context) if edit else None

    def _problems(self, symptoms: Sequence[Symptom]) -> list[Problem]:
        groups: dict[Hashable, list[Symptom]] = defaultdict(list)
        by_test = defaultdict(list)
        for symptom in symptoms:
            by_test[symptom.test].append(symptom)
            if not symptom.is_note:
                # No edit can be verified for one failure of a test while another is left.
                groups[symptom.test if symptom.sign is Sign.FAILURE else symptom].append(symptom)
        return [self._problem(group, by_test[group[0].test]) for group in groups.values()]

    def _problem(self, group: Sequence[Symptom], of_test: Sequence[Symptom]) -> Problem:
        # The largest count is the one that most sizes fail at.
        last = max(group, key=lambda each: each.failing[-1])
        row = {n: result for n, result in self._grid.row(last.test).items() if n in self._lab.counts}
        others = (each for each in of_test if each not in group)
        excused = {n for each in others if each.sign is Sign.FAILURE for n in each.failing}
        failed = {n for n, result in row.items() if result.status.is_failure and n > last.baseline}
        failed |= {n for each in group if each.sign is Sign.FAILURE for n in each.failing}
        owed = sorted({n for n, result in row.items() if result.status is Status.PASSED} | failed - excused)
        blames = filter(None, map(self._blame, group))
        context = replace(self._fault(last), takes_any_size=any(each.evidence for each in blames))
        first = max([n for n in last.failing if n in owed] or owed or [0])
        return Problem(tuple(group), context, tuple(owed), first, candidates(context) if owed else [])

    def _fault(self, symptom: Symptom) -> EditContext:
        return EditContext(
            symptom.kind,
            symptom.location,
            self._code(self._users.ran(symptom.test) | {*symptom.trail}),
            self._lab.counts,
            _framework(self._grid.row(symptom.test).values()),
            symptom.size,
            symptom.name,
            symptom.detail.partition(",")[2],
            symptom.trail,
            symptom.failing,
            symptom.passing,
            self._users.defined[symptom.test],
            self._suspected,
            self._changed,
            **facts(symptom.detail),
        )

    def _find_blame(self, symptom: Symptom) -> Blame | None:
        return blame(self._fault(symptom))

    def _code_at(self, places: frozenset[Location]) -> ReachedCode:
        return ReachedCode(self._project, places)


def _framework(results: Collection[Result]) -> str | None:
    if any(result.ranks for result in results):
        return "torch"
    if any(result.devices for result in results):
        return "jax"
    return "torch" if any(result.cuda for result in results) else None
