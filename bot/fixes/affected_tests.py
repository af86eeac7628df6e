"""Finds the tests that run the code that an edit changes."""

from collections import defaultdict
from functools import cache, cached_property

from bot.analysis.codebase import EditedCodebase
from bot.analysis.syntax import statements_around
from bot.fixes.code import ReachedCode, own_lines
from bot.fixes.edit import Edit
from bot.fixes.project import CodeUnit, ProjectFiles
from bot.model import Location, Status
from bot.run.results import Grid, family
from bot.selection.reach.parts import ON_IMPORT, altered, parts_in


class AffectedTests:
    def __init__(self, project: ProjectFiles, grid: Grid) -> None:
        self._project, self._grid = project, grid
        self.defined, self._altered = grid.defined, cache(self._find_altered)

    def ran(self, test: str) -> frozenset[Location]:
        ran = (place for result in self._grid.row(test).values() for place in result.ran)
        # A test may be inherited by a class that has sizes of its own.
        path, *names = family(test).split("::")
        classes = self._project.resolve(self._project.source(path), tuple(names[:1])) if names[1:] else ()
        owners = (Location(path=each.source.path, line=each.node.lineno) for each in classes)
        return frozenset([self.defined[test], *ran, *owners])

    def of(self, edit: Edit) -> set[str]:
        """Gives those that pass somewhere, and so could be broken by it."""
        if (places := self._altered(edit)) is None:
            return set(self._passing)
        found: set[str] = set()
        for place in places:
            source = self._project.source(place.path)
            parts = (CodeUnit(source, node) for node in statements_around(source.tree, place.line))
            found.update(*(self._by_part.get(part, ()) for part in parts if place.line in own_lines(part)))
        return found

    def _find_altered(self, edit: Edit) -> set[Location] | None:
        """Gives a line of each definition that the edit changes. None if any test may depend on it."""
        head, places = self._project.head, edit.places
        edited = EditedCodebase(head, self._project.edited([s for step in edit.steps for s in step.splices]))
        for path in edited.edited:
            # Any test may load a config file, under a name that it puts together.
            if not path.endswith(".py"):
                return None
            parts = parts_in(head, path)
            for name in altered(head.tree_or_empty(path), edited.tree_or_empty(path), is_package=False):
                if name == ON_IMPORT or name not in parts or parts[name].imports:
                    return None
                places |= {Location(path, getattr(node, "lineno", 0)) for node in parts[name].code}
        return places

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
