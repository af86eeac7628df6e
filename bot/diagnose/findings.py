"""From confirmed symptoms and the rules' suspicions to the findings of a report."""

from collections.abc import Sequence
from typing import Protocol

from bot.analysis.codebase import Codebase
from bot.diagnose.causes import reproduced, suspected, without_echoes
from bot.diagnose.reading import Suspicions
from bot.diagnose.suppress import Suppressions
from bot.diagnose.suspicions import weigh
from bot.diagnose.symptom import Symptom
from bot.model import Finding, Fix, Level, Location
from bot.rules.evidence import StaticEvidence
from bot.run.results import Grid


class Mending(Protocol):
    def likely_causes(self, symptom: Symptom) -> list[Location]: ...
    def mended(self, symptoms: Sequence[Symptom]) -> list[Symptom]: ...
    def likely_fix(self, suspicion: StaticEvidence) -> Fix | None: ...


def conclude(
    symptoms: Sequence[Symptom], rules: Suspicions, grid: Grid, head: Codebase, mender: Mending | None = None
) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    """The findings, worst first, and those that a comment suppresses."""
    symptoms, unsettled = weigh(symptoms, [*rules.reported, *rules.clues], grid, head)
    reported = set(rules.reported)
    suspicions = [suspicion for suspicion in unsettled if suspicion in reported]
    symptoms = without_echoes(symptoms)
    comments, defined = Suppressions(head), grid.defined

    def is_muted(symptom: Symptom) -> bool:
        causes = mender.likely_causes(symptom) if mender else []
        return comments.cover(
            symptom.kind, [symptom.location, defined[symptom.test], *symptom.trail, *causes]
        )

    muted: set[Symptom | StaticEvidence] = {
        *filter(is_muted, symptoms),
        *(s for s in suspicions if comments.cover(s.kind, [s.location, _opening(s)])),
    }
    if mender:
        mended = mender.mended([each for each in symptoms if each not in muted])
        symptoms = [*(each for each in symptoms if each in muted), *mended]
        muted |= {each for each in mended if comments.cover(each.kind, [each.location])}
        shown = {place for each in mended for place in each.causes}
        suspicions = [each for each in suspicions if each.location not in shown]

    def findings(suppressed: bool) -> tuple[Finding, ...]:
        found = reproduced([each for each in symptoms if (each in muted) == suppressed], grid, head)
        for each in (each for each in suspicions if (each in muted) == suppressed):
            found.append(
                suspected(each, head, mender.likely_fix(each) if mender and not suppressed else None)
            )
        return tuple(sorted(found, key=lambda each: (list(Level).index(each.level), each.path, each.line)))

    return findings(False), findings(True)


def _opening(suspicion: StaticEvidence) -> Location:
    return Location(path=suspicion.location.path, line=suspicion.span.start)
