"""From confirmed symptoms and the rules' suspicions to the findings of a report."""

from collections.abc import Sequence

from bot.change.codebase import Codebase
from bot.diagnose.causes import reproduced, suspected, without_echoes
from bot.diagnose.reading import Suspicions
from bot.diagnose.suppress import Suppressions
from bot.diagnose.suspicions import weigh
from bot.diagnose.symptom import Symptom
from bot.model import Finding, Level, Location
from bot.rules.suspicion import Suspicion
from bot.sweep.results import Grid


def conclude(
    symptoms: Sequence[Symptom], rules: Suspicions, grid: Grid, head: Codebase
) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    """The findings, worst first, and those that a comment suppresses."""
    symptoms, unsettled = weigh(symptoms, [*rules.reported, *rules.clues], grid, head)
    suspicions = [suspicion for suspicion in unsettled if suspicion in rules.reported]
    symptoms = without_echoes(symptoms)
    comments, defined = Suppressions(head), grid.defined
    muted: set[Symptom | Suspicion] = {
        *(s for s in symptoms if comments.cover(s.kind, [s.location, defined[s.test], *s.trail])),
        *(s for s in suspicions if comments.cover(s.kind, [s.location, _opening(s)])),
    }

    def findings(suppressed: bool) -> tuple[Finding, ...]:
        found = [
            *reproduced([each for each in symptoms if (each in muted) == suppressed], grid, head),
            *(suspected(each, head) for each in suspicions if (each in muted) == suppressed),
        ]
        return tuple(sorted(found, key=lambda each: (list(Level).index(each.level), each.path, each.line)))

    return findings(False), findings(True)


def _opening(suspicion: Suspicion) -> Location:
    return Location(path=suspicion.location.path, line=suspicion.span.start)
