"""Credits the ranks that a shared fixture starts to each test that uses it, and not only to the first."""

from collections.abc import Collection
from dataclasses import replace

from bot.run.results import RunResult


class FixtureRanks:
    def __init__(self) -> None:
        self._by_name: dict[str, RunResult] = {}

    def note(self, name: str, seen: RunResult | None) -> None:
        """`seen` is what the running test has shown so far, if ranks were heard as the fixture was set up."""
        self._by_name.pop(name, None)
        if seen and max(seen.ranks, default=1) > 1:
            self._by_name[name] = seen

    def added_to(self, result: RunResult, fixtures: Collection[str]) -> RunResult:
        """Its calls and its training stay with the first test, lest a finding be made for each."""
        for seen in (self._by_name[name] for name in fixtures if name in self._by_name and not result.ranks):
            reached, ran = (*seen.reached, *result.reached), (*seen.ran, *result.ran)
            result = replace(result, ranks=seen.ranks, nccl=seen.nccl, reached=reached, ran=ran)
        return result
