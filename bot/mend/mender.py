"""Gives each symptom its causing line and its fix."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cache, cached_property

from bot.diagnose.lab import Lab
from bot.diagnose.reading import Suspicions
from bot.diagnose.symptom import Sign, Symptom
from bot.mend.code import Code
from bot.mend.edit import Edit
from bot.mend.edits import candidates
from bot.mend.fault import Fault, Framework
from bot.mend.problem import Problem, Remedy
from bot.mend.project import Project
from bot.mend.search import search
from bot.mend.trial import Bench, family
from bot.model import Fix, Kind, Location, Status, listed
from bot.probe.job import is_test_code
from bot.rules import changed_scope
from bot.rules.suspicion import Suspicion
from bot.sweep.results import Grid, Result

# Candidates that cost no more than this above the best are about as likely.
_AS_LIKELY = 1.5


class Mender:
    def __init__(self, lab: Lab, grid: Grid, rules: Suspicions) -> None:
        self._lab, self._grid = lab, grid
        self._suspected = frozenset(each.location for each in (*rules.reported, *rules.clues))
        self._code, self._users = cache(self._code_at), cache(self._find_users)

    @cached_property
    def _project(self) -> Project:
        return Project(self._lab.subject.head)

    @cached_property
    def _defined(self) -> dict[str, Location]:
        return self._grid.defined

    def likely_causes(self, symptom: Symptom) -> list[Location]:
        """A comment on the causing line must hold whether or not the search runs, so this runs nothing."""
        fault = self._fault(symptom)
        if not any("ranksweep" in source.text.lower() for source in fault.code.sources):
            return []
        edits = candidates(fault)
        return [edit.location for edit in edits if edit.cost <= edits[0].cost + _AS_LIKELY]

    def mended(self, symptoms: Sequence[Symptom]) -> list[Symptom]:
        if not self._lab.policy.fix_budget or not (due := [each for each in symptoms if not each.is_note]):
            return list(symptoms)
        bench = Bench(self._lab, self._project, self._grid)
        # No edit can be verified for one failure of a test while another is left.
        groups: dict[Hashable, list[Symptom]] = defaultdict(list)
        for symptom in due:
            groups[symptom.test if symptom.sign is Sign.FAILURE else symptom].append(symptom)
        problems = [self._problem(group, symptoms) for group in groups.values()]
        search(problems, bench, self._users)
        placed = {symptom: self._placed(symptom, each) for each in problems for symptom in each.symptoms}
        return [placed.get(symptom, symptom) for symptom in symptoms]

    def likely_fix(self, suspicion: Suspicion) -> Fix | None:
        if not self._lab.policy.fix_budget or suspicion.introduced is False:
            return None
        place = suspicion.location
        code = Code(self._project, [place], ran=False)
        fault = Fault(
            suspicion.kind,
            place,
            code,
            self._lab.policy.counts,
            Framework.JAX if code.mentions("jax") else Framework.TORCH if code.mentions("torch") else None,
            suspicion.size,
            detail=suspicion.message,
            test=place if is_test_code(place.path) else None,
            suspected=frozenset([place]),
        )
        edit = next((edit for edit in candidates(fault) if edit.location == place), None)
        return self._fix(Remedy(edit)) if edit else None

    def _problem(self, group: Sequence[Symptom], everything: Sequence[Symptom]) -> Problem:
        # The largest count is the one that most sizes fail at.
        last = max(group, key=lambda each: each.failing[-1])
        row = {n: result for n, result in self._grid.row(last.test).items() if n in self._lab.counts}
        others = (each for each in everything if each.test == last.test and each not in group)
        excused = {n for each in others if each.sign is Sign.FAILURE for n in each.failing}
        failed = {n for n, result in row.items() if result.status.is_failure and n > last.baseline}
        failed |= {n for each in group if each.sign is Sign.FAILURE for n in each.failing}
        owed = sorted({n for n, result in row.items() if result.status is Status.PASSED} | failed - excused)
        fault = self._fault(last)
        first = max([n for n in last.failing if n in owed] or owed or [0])
        return Problem(tuple(group), fault, tuple(owed), first, candidates(fault) if owed else [])

    def _fault(self, symptom: Symptom) -> Fault:
        results, base = self._grid.row(symptom.test).values(), self._lab.subject.base
        return Fault(
            symptom.kind,
            symptom.location,
            self._code(self._ran(symptom.test) | {*symptom.trail}),
            self._lab.counts,
            _framework(results),
            symptom.size,
            symptom.name,
            symptom.detail,
            symptom.trail,
            symptom.failing,
            symptom.passing,
            self._defined[symptom.test],
            self._suspected,
            changed_scope(base.change) if base else {},
        )

    def _ran(self, test: str) -> frozenset[Location]:
        ran = (place for result in self._grid.row(test).values() for place in result.ran)
        # A test may be inherited by a class that has sizes of its own.
        path, *names = family(test).split("::")
        classes = self._project.resolve(self._project.source(path), tuple(names[:1])) if names[1:] else ()
        owners = (Location(path=each.source.path, line=each.node.lineno) for each in classes)
        return frozenset([self._defined[test], *ran, *owners])

    def _code_at(self, places: frozenset[Location]) -> Code:
        return Code(self._project, places)

    def _find_users(self, edit: Edit) -> set[str]:
        """Those that pass somewhere, and so have something to lose."""
        places = edit.places
        # Any test may load a config file, under a name that it puts together.
        is_data = not all(place.path.endswith(".py") for place in places)

        def uses(test: str) -> bool:
            return is_data or any(map(self._code(self._ran(test)).holds, places))

        rows = ((test, self._grid.row(test).values()) for test in self._defined)
        return {
            test for test, row in rows if any(each.status is Status.PASSED for each in row) and uses(test)
        }

    def _placed(self, symptom: Symptom, problem: Problem) -> Symptom:
        remedy, lead = problem.remedy, problem.lead
        if remedy is None and problem.queue:
            # Time ran out. What has not been run is offered only at a line that the finding has already.
            edit = problem.queue[0]
            is_likely = problem.has_survivor or (not problem.tried and edit.location == symptom.location)
            remedy = Remedy(edit) if is_likely else None
        if remedy:
            return replace(_moved(symptom, remedy.edit), fix=self._fix(remedy))
        if lead and symptom.sign is Sign.FAILURE and symptom.kind is not Kind.FAILS_AT_SCALE:
            moved = _moved(symptom, lead.edit)
            told = f"No fix is offered: to {_summary(lead.edit)} gets past this failure, but {lead.why_not}."
            return replace(moved, detail=f"{moved.detail}\n{told}")
        return symptom

    def _fix(self, remedy: Remedy) -> Fix:
        return Fix(
            diff=self._project.diff(remedy.edit.splices),
            verified=bool(remedy.counts),
            summary=_summary(remedy.edit),
            counts=remedy.counts,
            caution=" ".join(dict.fromkeys(step.caution for step in remedy.edit.steps if step.caution)),
        )


def _framework(results: Collection[Result]) -> Framework | None:
    if any(result.ranks for result in results):
        return Framework.TORCH
    if any(result.devices for result in results):
        return Framework.JAX
    return Framework.TORCH if any(result.cuda for result in results) else None


def _summary(edit: Edit) -> str:
    first, *others = edit.steps
    if all(step.location == first.location for step in others):
        return ", and ".join(dict.fromkeys(step.summary for step in edit.steps))
    places = dict.fromkeys(
        f"line {step.location.line}" if step.location.path == first.location.path else str(step.location)
        for step in others
    )
    return f"{first.summary} (and likewise at {listed(places)})"


def _moved(symptom: Symptom, edit: Edit) -> Symptom:
    symptom = replace(symptom, location=edit.location, causes=frozenset(edit.places))
    if not (reason := edit.steps[0].reason):
        return symptom
    # What follows the first line of a size's detail is a rule's guess at the cause.
    detail = symptom.detail.partition("\n")[0] if symptom.kind is Kind.INDIVISIBLE else symptom.detail
    return replace(symptom, detail=f"{detail.rstrip('.')}.\n{reason}")
