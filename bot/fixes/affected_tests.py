"""Finds the tests that run the code that an edit changes."""

from collections import defaultdict
from functools import cached_property

from bot.analysis.syntax import statements_around
from bot.fixes.code import ReachedCode, own_lines
from bot.fixes.edit import Edit
from bot.fixes.project import CodeUnit, ProjectFiles
from bot.fixes.trial import family
from bot.model import Location, Status
from bot.run.results import Grid


class AffectedTests:
    def __init__(self, project: ProjectFiles, grid: Grid) -> None:
        self._project, self._grid = project, grid
        self.defined = grid.defined

    def ran(self, test: str) -> frozenset[Location]:
        ran = (place for result in self._grid.row(test).values() for place in result.ran)
        # A test may be inherited by a class that has sizes of its own.
        path, *names = family(test).split("::")
        classes = self._project.resolve(self._project.source(path), tuple(names[:1])) if names[1:] else ()
        owners = (Location(path=each.source.path, line=each.node.lineno) for each in classes)
        return frozenset([self.defined[test], *ran, *owners])

    def of(self, edit: Edit) -> set[str]:
        """Gives those that pass somewhere, and so could be broken by it."""
        # Any test may load a config file, under a name that it puts together.
        if not all(place.path.endswith(".py") for place in edit.places):
            return set(self._passing)
        found: set[str] = set()
        for place in edit.places:
            source = self._project.source(place.path)
            parts = (CodeUnit(source, node) for node in statements_around(source.tree, place.line))
            found.update(*(self._by_part.get(part, ()) for part in parts if place.line in own_lines(part)))
        return found

    @cached_property
    def _passing(self) -> list[str]:
        rows = ((test, self._grid.row(test).values()) for test in self.defined)
        return [test for test, row in rows if any(each.status is Status.PASSED for each in row)]

    @cached_property
    def _by_part(self) -> dict[CodeUnit, list[str]]:
        alike = defaultdict(list)
        found: dict[CodeUnit, list[str]] = defaultdict(list)
        for test in self._passing:
            alike[self.ran(test)].append(test)
        for places, tests in alike.items():
            for part in ReachedCode(self._project, places).parts:
                found[part] += tests
        return found
