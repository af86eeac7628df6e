"""Asks whether the base commit has each symptom too."""

from collections.abc import Sequence
from dataclasses import replace

from bot.change.codebase import BaseCodebase
from bot.change.target import Target
from bot.diagnose.confirm import Rerun, both_counts, by_count
from bot.diagnose.differences import differences
from bot.diagnose.failures import fails_alike
from bot.diagnose.losses import losses
from bot.diagnose.symptom import Sign, Symptom
from bot.model import Status
from bot.sweep.results import Grid, file_of


def old_targets(targets: Sequence[Target], base: BaseCodebase) -> list[Target]:
    return [replace(target, path=old) for target in targets if (old := base.old_path(target.path))]


def compare_with_base(symptoms: Sequence[Symptom], base: BaseCodebase, rerun: Rerun) -> list[Symptom]:
    """Sets `introduced`, which stays None where the base could not be run."""
    twins = {}
    for symptom in symptoms:
        path = file_of(symptom.test)
        if (old := base.old_path(path)) and not _untouched_loss(symptom, base):
            twins[symptom] = replace(symptom, test=old + symptom.test.removeprefix(path))
    loud = [twin for twin in twins.values() if twin.sign is Sign.FAILURE]
    silent = [twin for twin in twins.values() if twin.sign is not Sign.FAILURE]
    plain = rerun(by_count(loud, lambda symptom: symptom.failing[:1]))
    recorded = rerun(by_count(silent, both_counts), record=True)
    old_symptoms = [*differences(recorded), *losses(recorded)]

    def introduced(symptom: Symptom) -> bool | None:
        if symptom not in twins:
            return not _untouched_loss(symptom, base)
        twin = twins[symptom]
        if twin.sign is Sign.FAILURE:
            return _unless_unknown(
                twin, plain, not fails_alike(twin, plain.row(twin.test).get(twin.failing[0]))
            )
        same = (
            old for old in old_symptoms if (old.sign, old.test, old.name) == (twin.sign, twin.test, twin.name)
        )
        return _unless_unknown(twin, recorded, not any(twin.failing[0] in old.failing for old in same))

    return [replace(symptom, introduced=introduced(symptom)) for symptom in symptoms]


def _untouched_loss(symptom: Symptom, base: BaseCodebase) -> bool:
    """A new test that merely calls an old lossy function did not bring the loss in."""
    changed = {file.path for file in base.change}
    return symptom.sign is Sign.LOSS and not any(line.path in changed for line in symptom.trail)


def _unless_unknown(twin: Symptom, grid: Grid, introduced: bool) -> bool | None:
    unknown = any(result.status is Status.NOT_RUN for result in grid.row(twin.test).values())
    return None if introduced and unknown else introduced
