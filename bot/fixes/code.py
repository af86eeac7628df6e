"""The code that a test depends on: what it ran, and the constants and classes that this names."""

import ast
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from bot.analysis.spans import span, statements_around
from bot.analysis.syntax import Def, last_name
from bot.fixes.project import CodeUnit, ProjectFiles
from bot.fixes.source import SourceFile
from bot.model import Location
from bot.probe.names import is_test_code

MAX_PARTS = 1000


class ReachedCode:
    def __init__(self, project: ProjectFiles, places: Iterable[Location], ran: bool = True) -> None:
        """Unless these are all the functions that `ran`, those that they name are taken to run too."""
        self.project, self._ran = project, ran
        ordered = sorted(places, key=lambda place: (not is_test_code(place.path), place.path, place.line))
        parts = list(dict.fromkeys(part for place in ordered for part in self._around(place)))
        seen = set(parts)
        for part in parts:
            more = [each for each in dict.fromkeys(self._behind(part)) if each not in seen]
            parts += more[: max(0, MAX_PARTS - len(parts))]
            seen.update(more)
        self.parts = parts

    def _around(self, place: Location) -> Iterator[CodeUnit]:
        source = self.project.source(place.path)
        around = list(statements_around(source.tree, place.line))
        for node in [each for each in around if not isinstance(each, ast.ClassDef)][:1] or around[-1:]:
            yield CodeUnit(source, node)
            yield from self.project.resolve(source, ("pytestmark",))

    def _behind(self, part: CodeUnit) -> Iterator[CodeUnit]:
        if isinstance(part.node, ast.ClassDef):
            yield from (CodeUnit(part.source, member) for member in _always_run(part.node))
        # A call at import, or by a fixture that an earlier test has set up, is not seen to run.
        unseen = not self._ran or not isinstance(part.node, Def)
        for used in self.project.uses(part):
            if unseen or not isinstance(used.node, Def) or is_test_code(used.source.path):
                yield used

    @cached_property
    def sources(self) -> list[SourceFile]:
        return list(dict.fromkeys(part.source for part in self.parts))

    def nodes(self) -> Iterator[tuple[SourceFile, ast.AST]]:
        for part in self.parts:
            roots = part.node.decorator_list if isinstance(part.node, ast.ClassDef) else [part.node]
            yield from ((part.source, node) for root in roots for node in ast.walk(root))

    def holds(self, place: Location) -> bool:
        return any(part.source.path == place.path and place.line in own_lines(part) for part in self.parts)

    def called(self, call: ast.Call) -> list[CodeUnit]:
        """The functions and classes that the call may mean, going by its name."""
        return self._definitions.get(last_name(call), [])

    @cached_property
    def _definitions(self) -> dict[str, list[CodeUnit]]:
        found: dict[str, list[CodeUnit]] = {}
        for part in self.parts:
            for node in ast.walk(part.node) if isinstance(part.node, Def) else [part.node]:
                if isinstance(node, Def | ast.ClassDef):
                    owner = part.source.parents[node]
                    name = owner.name if isinstance(owner, ast.ClassDef) and node.name == "__init__" else None
                    found.setdefault(name or node.name, []).append(CodeUnit(part.source, node))
        return found

    def mentions(self, *words: str) -> bool:
        return any(word in source.text for source in self.sources for word in words)


@lru_cache(maxsize=4096)
def _always_run(owner: ast.ClassDef) -> list[ast.stmt]:
    return [each for each in owner.body if not isinstance(each, Def) or _runs_unseen(each)]


def _runs_unseen(method: Def) -> bool:
    """Recording does not wrap these, or sees them only with the first test of their class."""
    is_property = any(last_name(each).endswith("property") for each in method.decorator_list)
    return is_property or method.name.lower().startswith(("__", "setup"))


def own_lines(part: CodeUnit) -> range:
    lines = span(part.node)
    return range(lines.start, part.node.lineno + 1) if isinstance(part.node, ast.ClassDef) else lines


def parameters(part: CodeUnit) -> list[tuple[str, ast.expr | None]]:
    """Of a function or a dataclass, with their defaults, in the order in which a call gives them."""
    if isinstance(part.node, ast.ClassDef):
        fields = (each for each in part.node.body if isinstance(each, ast.AnnAssign))
        return [(last_name(field.target), field.value) for field in fields]
    assert isinstance(part.node, Def)
    given = part.node.args
    plain = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(plain) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    pairs = zip([*plain, *given.kwonlyargs], defaults, strict=True)
    return [(each.arg, default) for each, default in pairs if each.arg not in ("self", "cls")]
