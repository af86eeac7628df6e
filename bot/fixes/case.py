"""One test's evidence, and how far the search for its cause has come."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bot.diagnose.evidence import Evidence
from bot.fixes.context import EditContext
from bot.fixes.edit import Edit
from bot.fixes.source import Splice
from bot.model import Location
from bot.run.topology import Topology

MAX_TRIES = 16


@dataclass(frozen=True)
class Solution:
    edit: Edit
    # Where the tests passed with it. Empty if it could not be run to the end.
    counts: tuple[int, ...] = ()


@dataclass(frozen=True)
class PartialFix:
    """An edit that got the test past its failure, and so shows the cause, but is no fix."""

    edit: Edit
    why_not: str


@dataclass(eq=False)
class FixCase:
    evidence: tuple[Evidence, ...]
    context: EditContext
    # The topologies on which the test must pass, and the one on which an edit is tried first.
    required: tuple[Topology, ...]
    first: Topology
    queue: list[Edit]
    # Whether the test passed there, for each edit that was tried.
    tried: dict[frozenset[Splice], bool] = field(default_factory=dict)
    # The lines at which an edit has failed.
    refuted: set[Location] = field(default_factory=set)
    partial: PartialFix | None = None
    # It takes back the lines that brought a regression in, and is the fix if no other edit is.
    reversal: Edit | None = None
    solution: Solution | None = None

    @property
    def test(self) -> str:
        return self.evidence[0].test

    @property
    def has_passed_once(self) -> bool:
        """Whether the next edit has passed its first run, and is due at all counts."""
        return bool(self.queue) and self.tried.get(self.queue[0].splices, False)

    @property
    def is_shrinking(self) -> bool:
        """Whether an edit has passed its first run, and waits while parts of it are tried."""
        return any(self.tried.get(each.splices) for each in self.queue)

    @property
    def is_open(self) -> bool:
        return self.solution is None and bool(self.queue)

    def record(self, edit: Edit, passed: bool, next_up: Iterable[Edit]) -> None:
        self.tried[edit.splices] = passed
        self.refuted.update(() if passed else [edit.location])
        fresh = [each for each in next_up if each.splices not in self.tried]
        queue = {each.splices: each for each in [*fresh, *([edit] if passed else ()), *self.queue]}
        # Past the limit, only what has passed already is worth the other counts.
        self.queue = [each for key, each in queue.items() if self.tried.get(key, len(self.tried) < MAX_TRIES)]

    def follow(self, partial: PartialFix) -> None:
        """Keeps only the edits that touch the cause, which is now known."""
        self.partial = self.partial or partial
        self.queue = [each for each in self.queue if self.partial.edit.location in each.places]

    def fall_back(self) -> None:
        """Goes on with the reversal, which bisection has run once already."""
        if self.reversal:
            self.solution, self.partial, self.queue = None, None, [self.reversal]
            self.tried[self.reversal.splices] = True

    def reject(self, edit: Edit, why: str) -> None:
        self.partial = self.partial or PartialFix(edit, why)
        self.record(edit, False, ())
