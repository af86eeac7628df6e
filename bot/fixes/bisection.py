"""Takes parts of the change back until a test is sound again. What had to go is the cause."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from bot.diagnose.evidence import Evidence, Rerun, requests_to_rerun
from bot.fixes.hunks import ChangePart, ChangeParts
from bot.model import Location, Status
from bot.run.requests import Mode, RunPlan
from bot.run.results import passing

# For one test. A single cause among 1,000 hunks takes about 20.
MAX_RUNS = 40

_Parts = frozenset[ChangePart]


@dataclass(frozen=True)
class Regression:
    # All that must be taken back, the likeliest cause first.
    parts: tuple[ChangePart, ...]
    # Those of them that each break the test by themselves. The others only have to go with one.
    culprits: tuple[ChangePart, ...]

    @property
    def is_in_tests(self) -> bool:
        return all(each.is_of_a_test for each in self.parts)

    def is_same_cause(self, other: "Regression") -> bool:
        """Two tests may each take another of the same lines for the likeliest."""
        return {*self.parts} == {*other.parts} and len(self.culprits) == len(other.culprits) == 1


class _OutOfRuns(Exception):
    pass


def _show_alike(a: Evidence, b: Evidence) -> bool:
    return (a.kind, a.name, a.location, a.failing) == (b.kind, b.name, b.location, b.failing)


class Bisection:
    """`ran` gives the first lines of the functions that a test ran. If `may_run` is false, nothing is run."""

    def __init__(
        self, change: ChangeParts, ran: Callable[[str], Collection[Location]], may_run: bool
    ) -> None:
        self._change, self._ran, self._may_run = change, ran, may_run
        self._is_sound: dict[tuple[Evidence, _Parts], bool] = {}
        self._runs_left = 0

    def regressions(self, evidence: Sequence[Evidence]) -> RunPlan[dict[Evidence, Regression]]:
        found: dict[Evidence, Regression] = {}
        parts = self._change.largest
        for at, each in enumerate(evidence):
            self._runs_left = MAX_RUNS * self._may_run
            try:
                known = list(dict.fromkeys(other.parts for other in found.values()))
                # To narrow one cause down again takes as many runs, and may end on another of its lines.
                single = (other for other in found if len(found[other].culprits) == 1)
                alike = next((found[other] for other in single if _show_alike(other, each)), None)
                if alike and (yield from self._sound_without(alike.parts, each, evidence[at:])):
                    found[each] = alike
                elif regression := (yield from self._regression(each, parts, known, evidence[at:])):
                    found[each] = next(filter(regression.is_same_cause, found.values()), regression)
            except _OutOfRuns:
                continue
        return found

    def _regression(
        self,
        evidence: Evidence,
        parts: Sequence[ChangePart],
        known: Collection[Sequence[ChangePart]],
        waiting: Sequence[Evidence],
    ) -> RunPlan[Regression | None]:
        parts = sorted(parts, key=self._unlikeliness(evidence))
        library = [each for each in parts if not each.is_of_a_test]
        self._is_sound[evidence, frozenset()] = False
        # A new test has not been run on the old library, and cannot be if the library is new too.
        pools = [library] if evidence.is_regression or any(each.file.old_path for each in library) else []
        # Its file may need what the change adds, and it may fail for what that has altered.
        pools += filter(None, [[each for each in library if not each.is_addition]])
        if evidence.is_regression:
            self._is_sound[evidence, frozenset(parts)] = True
            pools.append(parts)
        # One cause often breaks many tests, and one run shows which.
        for pool in (*known, *pools):
            if (yield from self._sound_without(pool, evidence, waiting)):
                break
        else:
            return None
        needed = yield from self._smallest(evidence, [], pool)
        if evidence.failure and evidence.failing[1:] and self._may_run and pool not in known:
            evidence, needed = yield from self._on_most_devices(evidence, needed, library)
        for _ in range(2 * self._may_run):
            pieces = sorted(
                (piece for each in needed for piece in self._change.smaller(each)),
                key=self._unlikeliness(evidence),
            )
            self._is_sound[evidence, frozenset(pieces)] = True
            try:
                needed = yield from self._smallest(evidence, [], pieces)
            except _OutOfRuns:
                break
        # Of lines that can only go together, the others most likely just pass an argument on.
        needed.sort(key=lambda each: not self._change.alters_use_of_devices(each))
        needed.sort(key=self._unlikeliness(evidence))
        culprits = yield from self._independent(evidence, needed)
        return Regression(tuple(needed), tuple(culprits or needed[:1]))

    def _on_most_devices(
        self, evidence: Evidence, needed: list[ChangePart], library: Sequence[ChangePart]
    ) -> RunPlan[tuple[Evidence, list[ChangePart]]]:
        """Adds the parts that break the test only on more devices than the first one does."""
        largest = replace(evidence, failing=evidence.failing[-1:])
        if not (rest := [each for each in library if each not in needed]):
            return evidence, needed
        if (yield from self._sound_without(needed, largest)):
            return evidence, needed
        if not (yield from self._sound_without([*needed, *rest], largest)):
            return evidence, needed
        return largest, (yield from self._smallest(largest, needed, rest))

    def _smallest(
        self, evidence: Evidence, needed: list[ChangePart], others: Sequence[ChangePart]
    ) -> RunPlan[list[ChangePart]]:
        """Adds to `needed` until that is enough. The test is sound without `needed` and all the `others`."""
        while others and not (needed and (yield from self._sound_without(needed, evidence))):
            low, high = 0, len(others)
            while high - low > 1:
                # The likeliest come first, so short beginnings are tried first.
                middle = min(2 * low or 1, (low + high) // 2)
                is_sound = yield from self._sound_without([*needed, *others[:middle]], evidence)
                low, high = (low, middle) if is_sound else (middle, high)
            needed, others = [*needed, others[low]], others[:low]
        return needed

    def _independent(self, evidence: Evidence, needed: Sequence[ChangePart]) -> RunPlan[list[ChangePart]]:
        """Gives the parts that, left in alone, keep the test working on the fewest devices."""
        found = []
        on_few = Rerun(Mode.PLAIN, (evidence.baseline,))
        for part in needed if 1 < len(needed) <= self._runs_left and evidence.passing else ():
            if tree := self._change.tree_without([each for each in needed if each != part]):
                grid = yield requests_to_rerun([(evidence, on_few)], tree)
                found += [part] if passing(grid.row(evidence.test)) else []
        return found

    def _sound_without(
        self, parts: Collection[ChangePart], evidence: Evidence, beside: Sequence[Evidence] = ()
    ) -> RunPlan[bool]:
        key = frozenset(parts)
        if (evidence, key) in self._is_sound:
            return self._is_sound[evidence, key]
        if not self._runs_left:
            raise _OutOfRuns
        if not (tree := self._change.tree_without(key)):
            return False
        self._runs_left -= 1
        due = dict.fromkeys(
            [evidence, *(each for each in beside if each.on_base.mode is evidence.on_base.mode)]
        )
        grid = yield requests_to_rerun(((each, each.on_base) for each in due), tree)
        if any(each.status is Status.NOT_RUN for each in grid.row(evidence.test).values()):
            raise _OutOfRuns
        self._is_sound.update({(each, key): each.is_absent_from(grid) for each in due})
        return self._is_sound[evidence, key]

    def _unlikeliness(self, evidence: Evidence) -> Callable[[ChangePart], tuple[bool, ...]]:
        """The library comes first: an edit to a test can hide a regression as well as cause one."""
        places, files = (evidence.location, *evidence.trail), {at.path for at in self._ran(evidence.test)}

        def key(part: ChangePart) -> tuple[bool, ...]:
            path = part.file.path
            is_elsewhere = not any(map(part.holds, places))
            return part.is_of_a_test, not part.hunk and part.is_addition, is_elsewhere, path not in files

        return key
