"""What running a part of the project may run in turn. Where the code leaves a doubt, there is an edge."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import chain

from bot.analysis.codebase import Codebase
from bot.analysis.folders import above, join
from bot.analysis.imports import imports
from bot.analysis.resolver import ClassRef, Definition, ModuleRef
from bot.analysis.syntax import Def, decorators, dotted_name, is_fixture, last_name
from bot.probe.names import is_test_code, words
from bot.selection.reach.lookups import Lookups
from bot.selection.reach.nodes import (
    LISTS_SUBCLASSES,
    LOOKS_UP_NAMES,
    READS_ANNOTATIONS,
    UNKNOWN,
    Edge,
    Kind,
    Node,
    always,
    part,
)
from bot.selection.reach.parts import AS_SCRIPT, ON_IMPORT, Part, keeps_argument
from bot.selection.reach.uses import ANNOTATION_READERS, head_of, names_in, signatures_of, uses_of

# With any other decorator, a method may be called by something that never spells its name.
_PLAIN_DECORATORS = {"property", "setter", "cached_property", "staticmethod", "classmethod", "abstractmethod"}
_PLAIN_DECORATORS |= {"override", "overload", "contextmanager", "no_grad", "jit", "cache", "lru_cache"}
_PLAIN_BASES = {"object", "ABC", "Generic", "Protocol", "Enum", "IntEnum", "NamedTuple", "TypedDict"}
# What Python and libraries call on objects of any class.
_PROTOCOLS = re.compile(
    r"__\w+__|(load_)?state_dict|set_epoch|forward|backward|step|init|update|apply|tree_\w*flatten\w*"
    r"|(?i:setup|teardown)\w*|pytest\w+|read|write|flush|close|get|keys|items|values|to|pin_memory"
)
_PYTEST_HOOKS = re.compile(r"(?i:setup|teardown)\w*|collect_ignore\w*")
_REGISTERING = {"register", "configurable", "op", "impl", "hook", "route", "command", "defjvp", "defvjp"}
_EXTENDING = {"append", "extend", "add", "update"}
# JAX needs an object to use what these register, and whoever makes one names its class.
_OF_PYTREES = {"pytree", "dataclass", "static"}


class CallGraph:
    """A method is reached by code that reaches both its class and an attribute of its name."""

    def __init__(
        self, head: Codebase, lookups: Lookups, tests: Collection[Node], old: "CallGraph | None" = None
    ) -> None:
        """Only pytest calls the `tests`, and code that names them. `old` is the graph of the base."""
        self._old = old
        self._head, self._lookups, self._tests = head, lookups, tests
        self._parts, self._resolver = lookups.parts, lookups.resolver
        self._registers, self._keeps = cache(self._is_registering), cache(keeps_argument)

    def edges(self, node: Node) -> Iterator[Edge]:
        kind, path, name = node
        if kind is Kind.PART:
            yield from self._of_part(path, name)
        elif kind is Kind.NAME:
            yield from always(self._lookups.of_name(path, tuple(name.split("."))))
        elif kind is Kind.SIGNATURE:
            yield from always(self._lookups.used(path, signatures_of(path, self._parts(path)[name].code)))
        elif kind is Kind.MODULE:
            yield from always(each for each in self._lookups.in_module(path) if each not in self._tests)
        elif kind is Kind.PROGRAM:
            yield from always(self._lookups.in_program(path))
        elif kind is Kind.STRING:
            yield from always(Node(each, name=name) for each in (Kind.ATTRIBUTE, Kind.FIXTURE))
            yield Node(Kind.DEFINITION, name=name), LOOKS_UP_NAMES

    def ancestry(self, path: str, name: str) -> list[ClassRef]:
        """The class that a file defines or imports by this name, and the project's classes above it."""
        own = [Definition(path, each) for each in self._parts(path).get(name, Part()).definitions]
        found = own or self._definitions(path, (name,))
        classes = (ClassRef(file, node) for file, node in found if isinstance(node, ast.ClassDef))
        return [each for cls in classes for each in self._resolver.ancestry(cls)]

    def _of_part(self, path: str, name: str) -> Iterator[Edge]:
        if found := self._parts(path).get(name):
            uses = uses_of(path, [*found.code, *found.heads])
            uses.names |= names_in(each.annotation for each in found.code if isinstance(each, ast.AnnAssign))
            yield from always(self._lookups.used(path, uses))
            if found.definitions:
                yield Node(Kind.SIGNATURE, path, name), READS_ANNOTATIONS
            imported = (*found.imports, *(each for _, each in uses.imports))
            spelled = (word for each in imported for word in (*each.module.name.split("."), each.member))
            if ANNOTATION_READERS.intersection(chain(spelled, uses.attributes, *uses.names)):
                yield READS_ANNOTATIONS, None
            if found.members or found.has_bases:
                yield from self._members(path, name)
            if name.endswith(".__init_subclass__") and any(map(keeps_argument, found.code)):
                yield LISTS_SUBCLASSES, None
        if name == ON_IMPORT:
            yield from self._on_import(path)
            # What was registered or automatic, and is so no longer, has changed for those that it ran for.
            if self._old and (changed := {part(path, each) for each in self._lookups.changed.get(path, ())}):
                yield from (edge for edge in self._old._on_import(path) if edge[0] in changed)

    def _members(self, path: str, owner: str) -> Iterator[Edge]:
        classes, parts = self.ancestry(path, owner), self._parts(path)
        # A library's base class may call any method.
        has_library_base = any(
            self._is_foreign(base, cls, classes) for cls in classes for base in cls.node.bases
        )
        # As in `__call__ = run` and `size = property(get_size)`.
        passed_on = {
            each.id
            for name in (owner, *parts[owner].members)
            for each in _run_at_once(parts[name].code)
            if isinstance(each, ast.Name) and name != f"{owner}.{each.id}"
        }
        for name in parts[owner].members:
            own, node = name.rpartition(".")[2], part(path, name)
            is_plain = own not in passed_on and all(map(_is_plain, parts[name].definitions))
            is_hook = has_library_base or _PROTOCOLS.fullmatch(own) or not is_plain
            yield node, None if is_hook and node not in self._tests else Node(Kind.ATTRIBUTE, name=own)
        for file, cls in classes[1:] if has_library_base else ():
            inherited = (part(file, name) for name in self._parts(file).get(cls.name, Part()).members)
            yield from always(each for each in inherited if each not in self._tests)

    def _is_foreign(self, base: ast.expr, cls: ClassRef, known: Collection[ClassRef]) -> bool:
        """A class may have the name of the library's class that it extends."""
        if last_name(base.value if isinstance(base, ast.Subscript) else base) in _PLAIN_BASES:
            return False
        return (found := self._resolver.base_class(cls.path, base)) == cls or found not in known

    def _on_import(self, path: str) -> Iterator[Edge]:
        parts, loaded = self._parts(path), imports(self._head.read_or_empty(path))
        files = {self._resolver.file(ModuleRef(path, *each)) for each in loaded}
        files |= {join(folder, "__init__.py") for folder in above(path)} & self._head.paths
        yield from always(part(each) for each in files if each)
        yield from always([UNKNOWN] * (path in self._lookups.unreadable))
        for name, found in parts.items():
            node = part(path, name)
            if name in (ON_IMPORT, AS_SCRIPT):
                continue
            yield from self._called_on_import(node, found)
            if found.imports and not found.code:
                if is_test_code(path) and any(
                    is_fixture(each) for _, each in self._definitions(path, (name,))
                ):
                    yield Node(Kind.NAME, path, name), Node(Kind.FIXTURE, name=name)
                continue
            yield from ((node, each) for each in self._extended_by(path, found))
            if "." not in name and node not in self._tests:
                yield node, Node(Kind.DEFINITION, name=name)
                yield from _by_pytest(node, found)
                if found.has_bases:
                    yield node, LISTS_SUBCLASSES

    def _called_on_import(self, node: Node, found: Part) -> Iterator[Edge]:
        """What a module calls as it loads runs for all that import it, and may register the part."""
        applied = _applied(found)
        own = [*filter(None, (*_called(found.code), *applied))]
        for dotted in (*own, *_called(found.heads)):
            if (registers := self._registers(node.path, dotted)) is None:
                continue
            # Which plain decorator an import gives matters only to what it decorates.
            imported = self._lookups.behind_import(node.path, dotted) if dotted in applied else []
            yield from always(
                imported if imported and not registers else [Node(Kind.NAME, node.path, ".".join(dotted))]
            )
        for dotted in own:
            is_named_so = _REGISTERING & {*words(dotted[-1])} and not _OF_PYTREES & {*words(dotted[-1])}
            owners = self._definitions(node.path, dotted[:-1])
            is_for_all = (self._registers(node.path, dotted) or is_named_so) and not any(
                isinstance(each, Def) for _, each in owners
            )
            if is_for_all and node not in self._tests and "." not in node.name:
                yield node, None

    def _extended_by(self, path: str, found: Part) -> Iterator[Node]:
        """Yields the project's objects whose method decorates it, as in `@f.defjvp`. They may keep it."""
        for dotted in (each for each in _applied(found) if each[1:]):
            for target, rest in self._resolver.resolve(path, dotted):
                yield from [part(target.path, dotted[-len(rest) - 1])] if rest else ()

    def _definitions(self, path: str, dotted: tuple[str, ...]) -> Iterator[Definition]:
        found = self._resolver.resolve(path, dotted)
        return (each for each, rest in found if isinstance(each, Definition) and not rest)

    def _is_registering(self, path: str, dotted: tuple[str, ...]) -> bool | None:
        """None if it is not the project's."""
        found = self._resolver.resolve(path, dotted)
        # `f.defvjp(...)` does not run `f`, nor does `TABLE.append(...)` what is in the table.
        idle = Def | ast.List | ast.Dict | ast.Set if _EXTENDING & {*dotted[-1:]} else Def
        targets = [each.node for each, rest in found if not (rest and isinstance(each.node, idle))]
        return any(self._keeps(each) for each in targets if isinstance(each, Def)) if targets else None


def _applied(found: Part) -> list[tuple[str, ...]]:
    """The names of its decorators."""
    applied = (each for made in found.definitions for each in made.decorator_list)
    return [dotted_name(getattr(each, "func", each)) for each in applied]


def _is_plain(member: Def | ast.ClassDef) -> bool:
    return isinstance(member, Def) and decorators(member) <= _PLAIN_DECORATORS


def _run_at_once(code: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for root in code:
        for node in head_of(root) if isinstance(root, Def) else [root]:
            yield from ast.walk(node)


def _called(code: Iterable[ast.AST]) -> Iterator[tuple[str, ...]]:
    return (dotted_name(each.func) for each in _run_at_once(code) if isinstance(each, ast.Call))


def _by_pytest(node: Node, found: Part) -> Iterator[Edge]:
    """A hook runs unasked, and so may a fixture that is automatic or has another name."""
    applied = [each for made in found.definitions for each in made.decorator_list]
    options = {word.arg for each in applied if isinstance(each, ast.Call) for word in each.keywords}
    has_fixture, in_tests = any(map(is_fixture, found.definitions)), is_test_code(node.path)
    # A plugin may lie anywhere.
    is_hook = node.name.startswith("pytest") or (in_tests and _PYTEST_HOOKS.fullmatch(node.name))
    if is_hook or (has_fixture and options & {"autouse", "name"}):
        yield node, None
    elif has_fixture or (in_tests and (applied or not found.definitions)):
        yield node, Node(Kind.FIXTURE, name=node.name)
