"""Narrows the selected test files to the tests that may run a changed function, class or constant."""

import ast
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from operator import or_

from bot.analysis.codebase import BaseCodebase, Codebase, Unreadable
from bot.analysis.diff import ChangedFile
from bot.analysis.folders import basename, parent
from bot.analysis.projects import Projects
from bot.analysis.propagation import explored, reaching, steps_to
from bot.analysis.resolver import ClassRef, ModuleRef
from bot.analysis.syntax import Def, last_name, scope_statements, span
from bot.probe.names import is_test_code
from bot.selection.entries import PytestEntry
from bot.selection.nearness import speaks_of_devices
from bot.selection.outline import Key, Outline
from bot.selection.reach.call_graph import CallGraph
from bot.selection.reach.lookups import Lookups
from bot.selection.reach.nodes import READS_ANNOTATIONS, UNKNOWN, Kind, Node, part
from bot.selection.reach.parts import Part, altered, parts_in

# By file, the names of the parts that have changed.
Changed = Mapping[str, Collection[str]]
# To run some tests first costs another import of their files.
MIN_TESTS_TO_ORDER, NEAREST_TESTS = 50, 6
# A test that speaks of devices goes before one that is this much nearer to the change: about three calls.
_STEPS_FOR_DEVICES = 8
# Stands for the tests that a file inherits, imports or generates.
_OTHERS: Key = ()
# `ast.unparse` puts nothing else in triple quotes at the start of a line.
_DOCSTRING = re.compile(r"""(?ms)^ *("{3}|'{3}).*?\1$""")


def altered_parts(base: BaseCodebase, file: ChangedFile, is_test_file: bool) -> set[str] | None:
    """None if the two versions cannot be compared."""
    try:
        new = base.head.exact_tree(file.path)
        # Under another name a module has other importers, and in another folder a test has other conftests.
        was = file.old_path or ""
        is_same = was == file.path or (was and is_test_file and parent(was) == parent(file.path))
        old = base.exact_tree(was) if is_same else ast.Module([], [])
        return altered(old, new, basename(file.path) == "__init__.py")
    except (Unreadable, RecursionError):
        return None


class Reach:
    """Which tests of some files may run a changed part."""

    def __init__(
        self,
        projects: Projects,
        entries: Sequence[PytestEntry],
        changed: Changed,
        loading: Callable[[str], Iterable[str]] = lambda path: (),
        base: Codebase | None = None,
    ) -> None:
        """`loading` gives the test files that load a file in any way."""
        head, self._projects, self._changed = projects.codebase, projects, changed
        self._outlines = {
            e.path: Outline(head.tree_or_empty(e.path), projects.settings(e.path)) for e in entries
        }
        keys = [(path, key) for path, outline in self._outlines.items() for key in (_OTHERS, *outline.tests)]
        self._bits, everyone = {each: 1 << at for at, each in enumerate(keys)}, (1 << len(keys)) - 1
        self._of_file: dict[str, int] = defaultdict(int)
        for (path, _), bit in self._bits.items():
            self._of_file[path] |= bit
        self._tests = {part(path, ".".join(key)) for path, key in keys if key}
        self._lookups = Lookups(head, changed)
        for path in changed.keys() & self._outlines.keys():
            is_test, present = projects.settings(path).names_test_function, all_parts(head, path)
            gone = (name for name in changed[path] if name not in present)
            self._tests.update(part(path, name) for name in gone if is_test(name.rpartition(".")[2]))
        old = CallGraph(base, Lookups(base, {}), self._tests) if base else None
        self._graph = CallGraph(head, self._lookups, self._tests, old)
        starts = defaultdict(int, dict.fromkeys(self._lookups.in_configs(), everyone))
        for node, bits in self._starts():
            starts[node] |= bits
        parts = [part(path, name) for path, names in changed.items() for name in names]
        modules = list(map(part, changed))
        self._sources, self._parts = explored(starts, self._graph.edges), parts
        self._reaching = reaching(starts, self._sources, {*parts, *map(_owner, parts), *modules, UNKNOWN})
        # What ties a file to the change, if that is no import, is not followed here.
        self._in_doubt = self._reaching[UNKNOWN]
        for module in (each for each in modules if self._reaching[each] != everyone):
            self._in_doubt |= (
                _union(self._of_file[each] for each in loading(module.path)) & ~self._reaching[module]
            )
        self._affected = _union(map(self._tests_of, parts)) | self._in_doubt

    def narrowed(self, entry: PytestEntry) -> PytestEntry | None:
        """Gives the entry without the tests that cannot reach the change, or None if none can."""
        tests = self._outlines[entry.path].tests
        spared = [key for key in (_OTHERS, *tests) if not self._bits[entry.path, key] & self._affected]
        if len(spared) > len(tests):
            return None
        lines = (span(node) for key in spared if key for node in tests[key])
        return replace(entry, unaffected=tuple(sorted(lines, key=lambda each: each.start)))

    def nearest(self) -> list[tuple[str, Key]]:
        """Gives the few tests that are likeliest to run the change on several devices, if many reach it."""
        affected = [test for test, bit in self._bits.items() if test[1] and bit & self._affected]
        if len(affected) < MIN_TESTS_TO_ORDER:
            return []
        steps = steps_to((each for each in self._parts if not is_test_code(each.path)), self._sources)
        lines = cache(lambda path: self._projects.codebase.read_or_empty(path).splitlines())

        def distance(path: str, key: Key) -> float:
            own = span(self._outlines[path].tests[key][0])
            text = b"".join([os.fsencode(path), *lines(path)[own.start - 1 : own.stop - 1]])
            names = (part(path, ".".join(key[:depth])) for depth in (len(key), len(key) - 1))
            penalty = 0 if speaks_of_devices(text) else _STEPS_FOR_DEVICES
            return min(steps.get(each, math.inf) for each in names) + penalty

        ranked = sorted((distance(*each), at) for at, each in enumerate(affected))
        return [affected[at] for far, at in ranked[:NEAREST_TESTS] if far < math.inf]

    def may_run(self, test: tuple[str, Key], path: str, name: str) -> bool:
        """Whether a change to that part alone would select the test. An inherited one has no key."""
        bit = self._bits.get(test) or self._bits[test[0], _OTHERS]
        return bool(bit & (self._tests_of(part(path, name)) | self._reaching[UNKNOWN]))

    def is_reached(self, path: str) -> bool:
        return bool(self._in_doubt) or any(self._tests_of(part(path, name)) for name in self._changed[path])

    def _tests_of(self, node: Node) -> int:
        """A method that no test seems to call may be called in a way that we do not see."""
        is_test = node.name.rpartition(".")[2].startswith("test") and is_test_code(node.path)
        return self._reaching[node] or (0 if is_test else self._reaching[_owner(node)])

    def _starts(self) -> Iterator[tuple[Node, int]]:
        for path, outline in self._outlines.items():
            yield from ((node, self._of_file[path]) for node in self._of_all_tests(path))
            classes = (name for name, found in self._lookups.parts(path).items() if found.has_bases)
            heirs = {name: {each.node for each in self._graph.ancestry(path, name)} for name in classes}
            for key in outline.tests:
                owners = outline.classes.get(key[:-1], ())
                inheriting = (
                    name.split(".") for name, above in heirs.items() if not above.isdisjoint(owners)
                )
                names = {
                    ".".join(each[: depth + 1]) for each in (key, *inheriting) for depth in range(len(each))
                }
                yield from ((part(path, name), self._bits[path, key]) for name in names)
                yield Node(Kind.ATTRIBUTE, name=key[-1]), self._bits[path, key]
            yield from ((node, self._bits[path, _OTHERS]) for node in self._of_other_tests(path))

    def _of_all_tests(self, path: str) -> Iterator[Node]:
        settings = self._projects.settings(path)
        plugins = (self._lookups.resolver.file(ModuleRef(path, each)) for each in settings.flag("-p"))
        yield from (part(each) for each in (path, *self._projects.conftests(path), *plugins) if each)
        yield from (Node(Kind.FIXTURE, name=name) for name in settings.option("usefixtures"))
        hooks = ("--jaxtyping-packages", "--beartype-packages", "--typeguard-packages")
        if settings.flag(*hooks) or any(settings.option(each[2:].replace("-", "_")) for each in hooks):
            yield READS_ANNOTATIONS

    def _of_other_tests(self, path: str) -> Iterator[Node]:
        settings, parts = self._projects.settings(path), self._lookups.parts(path)
        if "*" in parts:
            yield Node(Kind.MODULE, path)
            files = (self._lookups.resolver.file(each.module) for each in parts["*"].imports)
            parts = {name: Part() for file in files if file for name in self._lookups.parts(file)} | parts
        for name, found in parts.items():
            if (
                "." in name
                or part(path, name) in self._tests
                or any(not each.member for each in found.imports)
            ):
                continue
            classes = self._graph.ancestry(path, name)
            is_named = settings.names_test_function(name) or settings.names_test_class(name) or "Test" in name
            # unittest goes by the bases, which may be in other files.
            is_case = any("Test" in last_name(base) for each in classes for base in each.node.bases)
            if is_named or is_case or (name,) in self._outlines[path].classes:
                yield Node(Kind.NAME, path, name)
                yield from self._unlisted_methods(path, classes)

    def _unlisted_methods(self, path: str, classes: Sequence[ClassRef]) -> Iterator[Node]:
        """Yields the names of the test methods that the file's outline lacks."""
        is_test = self._projects.settings(path).names_test_function
        for file, cls in classes:
            for name in (each.name for each in scope_statements(cls.body) if isinstance(each, Def)):
                is_listed = file == path and (cls.name, name) in self._outlines[path].tests
                if not is_listed and (name.startswith("test") or is_test(name)):
                    yield Node(Kind.ATTRIBUTE, name=name)


def _owner(node: Node) -> Node:
    """The class of a method; any other part itself."""
    return node._replace(name=node.name.rpartition(".")[0] or node.name)


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def parts_naming(head: Codebase, path: str, is_named_in: Callable[[str, bytes], bool]) -> set[str]:
    """Names the parts whose code, comments and docstrings aside, names some other file."""
    parts = parts_in(head, path).items()
    texts = ((name, "\n".join(map(ast.unparse, (*found.heads, *found.code)))) for name, found in parts)
    return {
        name for name, text in texts if is_named_in(path, _DOCSTRING.sub("", text).encode(errors="replace"))
    }


def all_parts(head: Codebase, path: str) -> set[str]:
    return set(parts_in(head, path))


def runs_on_import(head: Codebase, path: str, names: Collection[str]) -> bool:
    """Whether one of these parts does more than define a function, and so may keep the file from loading."""
    parts = parts_in(head, path)
    return any(
        not isinstance(each, Def)
        for name in names
        if name in parts
        for each in (*parts[name].code, *parts[name].imports)
    )
