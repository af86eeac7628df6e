"""Asks whether the base commit has each symptom too."""

import re
from collections.abc import Sequence
from dataclasses import replace

from bot.analysis.codebase import BaseCodebase
from bot.diagnose.confirm import Rerun, both_counts, by_count
from bot.diagnose.differences import differences
from bot.diagnose.failures import fails_alike
from bot.diagnose.losses import losses
from bot.diagnose.symptom import Sign, Symptom
from bot.model import Status
from bot.run.results import Grid, file_of
from bot.selection.entries import PytestEntry

_DEF = re.compile(r"def \w+")


def old_targets(targets: Sequence[PytestEntry], base: BaseCodebase) -> list[PytestEntry]:
    return [replace(target, path=old) for target in targets if (old := base.old_path(target.path))]


def compare_with_base(symptoms: Sequence[Symptom], base: BaseCodebase, rerun: Rerun) -> list[Symptom]:
    """Sets `introduced`, which stays None where the base could not be run."""
    twins = {}
    for symptom in symptoms:
        path = file_of(symptom.test)
        if old := base.old_path(path):
            twins[symptom] = replace(symptom, test=old + symptom.test.removeprefix(path))
    loud = [twin for twin in twins.values() if twin.sign is Sign.FAILURE]
    silent = [twin for twin in twins.values() if twin.sign is not Sign.FAILURE]
    plain = rerun(by_count(loud, lambda symptom: symptom.failing[:1]))
    recorded = rerun(by_count(silent, both_counts), record=True)
    old_symptoms = {
        (old.sign, old.test, old.name, count)
        for old in (*differences(recorded), *losses(recorded))
        for count in old.failing
    }
    results = (result for run in recorded.runs.values() for result in run.tests.values())
    replayed = {replay.function for result in results for replay in result.replays}

    def introduced(symptom: Symptom) -> bool | None:
        if symptom.sign is Sign.LOSS and symptom.name not in replayed and _same_code(symptom, base):
            return False
        if symptom not in twins:
            return True
        twin = twins[symptom]
        if twin.sign is Sign.FAILURE:
            return _unless_unknown(
                twin, plain, not fails_alike(twin, plain.row(twin.test).get(twin.failing[0]))
            )
        is_old = (twin.sign, twin.test, twin.name, twin.failing[0]) in old_symptoms
        return _unless_unknown(twin, recorded, not is_old)

    return [replace(symptom, introduced=introduced(symptom)) for symptom in symptoms]


def _same_code(loss: Symptom, base: BaseCodebase) -> bool:
    """A new test of an old lossy function, or a new name for it, does not bring the loss in."""
    for file in base.diff:
        lines = [place.line for place in loss.trail if place.path == file.path]
        if lines and file.old_path is None:
            return False
        for hunk in file.hunks if lines else ():
            touches = hunk.new.start <= max(lines) and hunk.new.stop > min(lines)
            old, new = (
                base.line(file.old_path or "", hunk.old.start),
                base.head.line(file.path, hunk.new.start),
            )
            renames = len(hunk.old) == len(hunk.new) == 1 and _DEF.sub("", old) == _DEF.sub("", new)
            if touches and not renames:
                return False
    return True


def _unless_unknown(twin: Symptom, grid: Grid, introduced: bool) -> bool | None:
    unknown = any(result.status is Status.NOT_RUN for result in grid.row(twin.test).values())
    return None if introduced and unknown else introduced
