"""One test's fault, and how far the search for its cause has come."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bot.diagnose.symptom import Symptom
from bot.fixes.context import EditContext
from bot.fixes.edit import Edit
from bot.fixes.source import Splice
from bot.model import Location

MAX_TRIES = 16


@dataclass(frozen=True)
class Remedy:
    edit: Edit
    # Where the tests passed with it. Empty if it could not be run to the end.
    counts: tuple[int, ...] = ()


@dataclass(frozen=True)
class Lead:
    """An edit that got the test past its failure, and so shows the cause, but is no fix."""

    edit: Edit
    why_not: str


@dataclass(eq=False)
class Problem:
    symptoms: tuple[Symptom, ...]
    context: EditContext
    # The counts at which the test must pass, and the one at which an edit is tried first.
    owed: tuple[int, ...]
    first_count: int
    queue: list[Edit]
    # Whether the test passed at that count, for each edit that was tried.
    tried: dict[frozenset[Splice], bool] = field(default_factory=dict)
    # The lines at which an edit has failed.
    refuted: set[Location] = field(default_factory=set)
    lead: Lead | None = None
    remedy: Remedy | None = None

    @property
    def test(self) -> str:
        return self.symptoms[0].test

    @property
    def has_survivor(self) -> bool:
        """Whether the next edit has passed its first run, and is due at all counts."""
        return bool(self.queue) and self.tried.get(self.queue[0].splices, False)

    @property
    def is_shrinking(self) -> bool:
        """Whether an edit has passed its first run, and waits while parts of it are tried."""
        return any(self.tried.get(each.splices) for each in self.queue)

    @property
    def is_open(self) -> bool:
        return self.remedy is None and bool(self.queue)

    def record(self, edit: Edit, passed: bool, next_up: Iterable[Edit]) -> None:
        self.tried[edit.splices] = passed
        self.refuted.update(() if passed else [edit.location])
        fresh = [each for each in next_up if each.splices not in self.tried]
        queue = {each.splices: each for each in [*fresh, *([edit] if passed else ()), *self.queue]}
        # Past the limit, only what has passed already is worth the other counts.
        self.queue = [each for key, each in queue.items() if self.tried.get(key, len(self.tried) < MAX_TRIES)]

    def follow(self, lead: Lead) -> None:
        """The cause is known now, and edits that leave it alone are not worth a run."""
        self.lead = self.lead or lead
        self.queue = [each for each in self.queue if self.lead.edit.location in each.places]

    def reject(self, edit: Edit, why: str) -> None:
        self.lead = self.lead or Lead(edit, why)
        self.record(edit, False, ())
