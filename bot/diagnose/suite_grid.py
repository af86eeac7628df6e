"""What the runs of one downstream suite say. Nothing here runs anything."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from bot.diagnose.failures import HANG_FACTOR_PER_DEVICE
from bot.diagnose.unchecked import ASKS_FOR_GPU
from bot.model import Status, Unchecked, on_devices
from bot.run.junit import Case
from bot.run.suite import SuiteRun

# The command as a whole is judged like one more case: a fault in a collective often leaves no XML.
WHOLE = ""


@dataclass(frozen=True)
class Split:
    """A case that fails at some counts only."""

    name: str
    case: Case
    failing: tuple[int, ...]
    passing: tuple[int, ...]

    def in_run(self, run: SuiteRun) -> Case | None:
        return run.whole if self.name == WHOLE else run.cases.get(self.name)


class SuiteGrid:
    def __init__(self, suite: str, runs: Mapping[int, SuiteRun]) -> None:
        self._suite, self._runs = suite, runs
        self.rows: dict[str, dict[int, Case]] = defaultdict(dict)
        for count, run in runs.items():
            for name, case in {WHOLE: run.whole, **run.cases}.items():
                self.rows[name][count] = case

    def id(self, name: str) -> str:
        return self._suite if name == WHOLE else f"{self._suite}::{name}"

    def outcomes(self, name: str) -> dict[int, Status]:
        unaccounted = {count: Status.NOT_RUN for count, run in self._runs.items() if not run.cases}
        return dict(sorted((unaccounted | {n: case.status for n, case in self.rows[name].items()}).items()))

    def splits(self, counts_are_its_own: bool) -> Iterator[Split]:
        """Unless the config says that the suite runs there, a failure on too few devices is no fault."""
        clean = [n for n, run in self._runs.items() if _is_clean(run)]
        for name, row in self.rows.items():
            passing = tuple(count for count, case in row.items() if case.status is Status.PASSED)
            # A parameter, or the error of a module that does not load, may exist at some counts only.
            sound = passing or [count for count in clean if count not in row]
            failing = tuple(
                count
                for count, case in row.items()
                if sound
                and case.status.is_failure
                and (count > sound[0] or (counts_are_its_own and bool(passing)))
                and not self._merely_slow(count, sound[0], case)
            )
            if failing:
                yield Split(name, row[failing[0]], failing, passing)

    def _merely_slow(self, count: int, baseline: int, case: Case) -> bool:
        allowed = self._runs[baseline].seconds * HANG_FACTOR_PER_DEVICE
        return case.status is Status.TIMED_OUT and self._runs[count].seconds < allowed

    def unchecked(self, splits: Collection[Split]) -> Iterator[Unchecked]:
        explained = {(split.name, count) for split in splits for count in split.failing}
        for name, row in self.rows.items():
            passing = [count for count, case in row.items() if case.status is Status.PASSED]
            reasons: dict[tuple[str, bool], list[int]] = defaultdict(list)
            for count, case in row.items():
                below = bool(passing) and count < passing[0]
                skipped = case.status is Status.SKIPPED
                if count in passing or (name, count) in explained or (skipped and below):
                    continue
                if case.status is not Status.FAILED:
                    # A suite that fell back to the CPU skips its GPU cases.
                    no_gpu = not passing and bool(ASKS_FOR_GPU.search(case.why))
                    reasons[case.why, name == WHOLE or no_gpu].append(count)
                elif below:
                    reasons[f"it fails, taken as needing more devices: {case.why}", False].append(count)
                else:
                    reasons[f"it passes at no count: {case.why}", True].append(count)
            for (why, gap), where in reasons.items():
                yield Unchecked(what=self.id(name), why=f"{why} (on {on_devices(where)})", gap=gap)

    @property
    def checked(self) -> int:
        cases = (row for name, row in self.rows.items() if name != WHOLE)
        return sum(any(case.status is Status.PASSED for case in row.values()) for row in cases)


def _is_clean(run: SuiteRun) -> bool:
    return run.whole.status is Status.PASSED and not any(c.status.is_failure for c in run.cases.values())
