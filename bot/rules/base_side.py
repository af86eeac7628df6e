"""Applies the rules to the base commit, only where the change can matter."""

from collections.abc import Iterable, Iterator
from functools import cache

from bot.analysis.codebase import BaseCodebase
from bot.rules.edits import Edits
from bot.rules.flow.terms import Function
from bot.rules.memory import BaseMemory
from bot.rules.outcome import FileOutcomes, Outcome
from bot.rules.side import Side


class BaseSide(Side):
    """Passes over a function that has no lead now, if the base has it and all that it uses unchanged."""

    def __init__(self, base: BaseCodebase, now: Side, deadline: float) -> None:
        super().__init__(base, now.counts, deadline)
        self._now, self._edits = now, Edits(base)
        self._earlier = cache(lambda path: BaseMemory(base, path, self.counts))

    def is_clear(self, path: str) -> bool:
        return self._earlier(path).open_lines == []

    def effort(self, path: str) -> int:
        """About how many terms there are to read."""
        return sum(outcome.terms for _, outcome in self._unsettled(path) if outcome)

    def _due(self, path: str) -> Iterable[Function]:
        if (lines := self._earlier(path).open_lines) is not None:
            return [function for function in self.program.functions(path) if function.node.lineno in lines]
        unsettled = {function.name for function, _ in self._unsettled(path)}
        return [
            function
            for function in self.program.functions(path)
            if function.name in unsettled or self._edits.alter({(path, function.name)})
        ]

    def _recall(self, path: str, function: Function | None) -> None:
        """What is known to be clear is not due."""

    def _keep(self, path: str, outcomes: FileOutcomes) -> None:
        self._earlier(path).keep(outcomes)

    def _unsettled(self, path: str) -> Iterator[tuple[Function, Outcome | None]]:
        for function, outcome in self._now.outcomes(path):
            asked = outcome.asked if outcome and not outcome.found else None
            if asked is None or any(map(self._edits.alter, [{(path, function.name)}, *asked])):
                yield function, outcome
