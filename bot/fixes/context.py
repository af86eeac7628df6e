"""What each kind of edit is told about a finding."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from bot.analysis.syntax import span
from bot.fixes.code import ReachedCode
from bot.fixes.source import SourceFile
from bot.model import Kind, Location
from bot.probe.names import is_test_code


@dataclass(frozen=True)
class EditContext:
    kind: Kind
    location: Location
    code: ReachedCode
    # The counts of the review.
    counts: tuple[int, ...]
    # "jax" or "torch".
    framework: str | None = None
    # The size that did not divide.
    size: int | None = None
    # The exception's type and its own message.
    error: str = ""
    message: str = ""
    trail: tuple[Location, ...] = ()
    # Empty if only a static rule found it.
    failing: tuple[int, ...] = ()
    passing: tuple[int, ...] = ()
    # Where the test is defined.
    test: Location | None = None
    # The lines that rules point at, and those that the change touched: None stands for a whole file.
    suspected: frozenset[Location] = frozenset()
    changed: Mapping[str, Collection[int] | None] = field(default_factory=dict)
    # The library is meant to take any size, so a size is not the cause.
    takes_any_size: bool = False
    # The library has regressed, so only the lines that the change touched outside the tests may be edited.
    is_regression: bool = False
    # The axis that did not divide.
    axis: int | None = None
    # The devices did not fit a mesh, and the shape that was refused, where it is known.
    about_mesh: bool = False
    shape: tuple[int, ...] = ()
    # A rank works on the wrong device because its global rank is used as the device's index.
    by_global_rank: bool = False

    def source(self, path: str) -> SourceFile:
        return self.code.project.source(path)

    def in_traceback(self, source: SourceFile, node: ast.stmt | ast.expr) -> bool:
        return any(at.path == source.path and at.line in span(node) for at in self.trail)

    def in_test(self, path: str) -> bool:
        return is_test_code(path) or (self.test is not None and path == self.test.path)

    def allows(self, places: Collection[Location]) -> bool:
        """Whether an edit of these lines could be more than a way to hide the fault."""
        if not self.is_regression:
            return not (self.takes_any_size and any(self.in_test(each.path) for each in places))
        tests = (each for each in places if each.path.endswith(".py") and self.in_test(each.path))
        return any(map(self._is_changed, places)) and not any(tests)

    def _is_changed(self, place: Location) -> bool:
        lines = self.changed.get(place.path, ())
        return lines is None or place.line in lines

    def bonus(self, place: Location) -> float:
        """How much to lower an edit's cost because a rule or the diff points at its line."""
        return 5 * (place in self.suspected) + 0.5 * self._is_changed(place)
