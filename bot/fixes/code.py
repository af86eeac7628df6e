"""The code that a test depends on: what it ran, and the constants and classes that this names."""

import ast
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import TypeVar

from bot.analysis.syntax import Def, decorators, last_name, nodes_of, span, statements_around
from bot.fixes.project import CodeUnit, ProjectFiles
from bot.fixes.source import SourceFile
from bot.model import Location
from bot.probe.names import is_test_code

MAX_PARTS = 1000
_Node = TypeVar("_Node", bound=ast.AST)


class ReachedCode:
    def __init__(self, project: ProjectFiles, places: Iterable[Location], ran: bool = True) -> None:
        """If `ran` is false, the places are only a start, and every function that they name counts too."""
        self.project, self._ran = project, ran
        ordered = sorted(places, key=lambda place: (not is_test_code(place.path), place.path, place.line))
        parts = list(dict.fromkeys(unit for place in ordered for unit in self._around(place)))
        seen = set(parts)
        for unit in parts:
            more = [each for each in dict.fromkeys(self._used_by(unit)) if each not in seen]
            parts += more[: max(0, MAX_PARTS - len(parts))]
            seen.update(more)
        self.parts = parts

    def _around(self, place: Location) -> Iterator[CodeUnit]:
        source = self.project.source(place.path)
        around = statements_around(source.tree, place.line)
        for node in [each for each in around if not isinstance(each, ast.ClassDef)][:1] or around[-1:]:
            yield CodeUnit(source, node)
            yield from self.project.resolve(source, ("pytestmark",))

    def _used_by(self, unit: CodeUnit) -> Iterator[CodeUnit]:
        if isinstance(unit.node, ast.ClassDef):
            yield from (CodeUnit(unit.source, member) for member in _always_run(unit.node))
        # A call at import, or by a fixture that an earlier test has set up, is not seen to run.
        unseen = not self._ran or not isinstance(unit.node, Def)
        for used in self.project.uses(unit):
            if unseen or not isinstance(used.node, Def) or is_test_code(used.source.path):
                yield used

    @cached_property
    def sources(self) -> list[SourceFile]:
        return list(dict.fromkeys(unit.source for unit in self.parts))

    def nodes(self, kind: type[_Node]) -> Iterator[tuple[SourceFile, _Node]]:
        for unit in self.parts:
            roots = unit.node.decorator_list if isinstance(unit.node, ast.ClassDef) else [unit.node]
            yield from ((unit.source, node) for root in roots for node in nodes_of(kind, root))

    def holds(self, place: Location) -> bool:
        return any(unit.source.path == place.path and place.line in own_lines(unit) for unit in self.parts)

    def called(self, call: ast.Call) -> list[CodeUnit]:
        """The functions and classes that the call may mean, going by its name."""
        return self._definitions.get(last_name(call), [])

    @cached_property
    def _definitions(self) -> dict[str, list[CodeUnit]]:
        found: dict[str, list[CodeUnit]] = {}
        for unit in self.parts:
            for node in ast.walk(unit.node) if isinstance(unit.node, Def) else [unit.node]:
                if isinstance(node, Def | ast.ClassDef):
                    owner = unit.source.parents[node]
                    name = owner.name if isinstance(owner, ast.ClassDef) and node.name == "__init__" else None
                    found.setdefault(name or node.name, []).append(CodeUnit(unit.source, node))
        return found

    def mentions(self, *words: str) -> bool:
        return any(word in source.text for source in self.sources for word in words)


def own_lines(unit: CodeUnit) -> range:
    lines = span(unit.node)
    return range(lines.start, unit.node.lineno + 1) if isinstance(unit.node, ast.ClassDef) else lines


@lru_cache(maxsize=4096)
def _always_run(owner: ast.ClassDef) -> list[ast.stmt]:
    """The members that may have run unrecorded: the class's body, properties, special methods and set-up."""
    return [
        each
        for each in owner.body
        if not isinstance(each, Def)
        or each.name.lower().startswith(("__", "setup"))
        or any(name.endswith("property") for name in decorators(each))
    ]
