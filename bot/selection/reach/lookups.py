"""Finds the nodes that a name, an import or a string may mean."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property

from bot.analysis.codebase import Codebase, Unreadable
from bot.analysis.folders import basename, is_within, parent
from bot.analysis.resolver import Imported, ModuleRef, Resolver
from bot.probe.names import is_test_code
from bot.selection.reach.nodes import LOOKS_UP_NAMES, Kind, Node, part
from bot.selection.reach.parts import AS_SCRIPT, Part, parts_in
from bot.selection.reach.uses import TOKEN, Uses

_CONFIGS = (".yaml", ".yml", ".gin", ".json")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")
_DOTTED = re.compile(r"\b[A-Za-z_]\w*+(?:[.:][A-Za-z_]\w*+)+")
_COMMAND = re.compile(r"""\b([\w-]++)["']? *= *["']?([\w.]++:\w+)""")
_MAX_DOTS = 12


class Lookups:
    def __init__(self, head: Codebase, changed: Mapping[str, Collection[str]]) -> None:
        """`changed` names parts by file. Those that are gone are taken to be there, and empty."""
        self._head, self.changed, self.resolver = head, changed, Resolver(head)
        self.parts, self.of_string = cache(self._read_parts), cache(self._named_by)
        self._matching = cache(lambda pattern: [*filter(re.compile(pattern).fullmatch, self._defined)])
        self.unreadable: set[str] = set()

    def used(self, path: str, uses: Uses) -> Iterator[Node]:
        parts, local = self.parts(path), defaultdict(list)
        for name, imported in uses.imports:
            local[name].append(imported)
        for dotted in uses.names:
            if dotted[0] in parts or "*" in parts:
                yield Node(Kind.NAME, path, ".".join(dotted[:_MAX_DOTS]))
            for imported in (*local.get(dotted[0], ()), *local.get("*", ())):
                yield from self._imported(imported, dotted)
        yield from (Node(Kind.ATTRIBUTE, name=name) for name in uses.attributes)
        yield from (Node(Kind.STRING, name=name) for each in uses.patterns for name in self._matching(each))
        yield from (each for text in uses.strings for each in self.of_string(path, text))
        yield from (Node(Kind.MODULE, each) for start in uses.modules for each in self._modules(path, start))
        yield from [LOOKS_UP_NAMES] * (uses.gets_any_module and uses.gets_any_attribute)
        yield from [Node(Kind.MODULE, path)] * uses.reads_globals
        yield from (Node(Kind.FIXTURE, name=name) for name in uses.fixtures)
        if is_test_code(path):
            # A test may start its own file, to run it as every rank.
            starts_itself = not uses.names.isdisjoint([("__file__",), ("inspect", "getfile")])
            yield from [part(path, AS_SCRIPT)] * starts_itself

    def of_name(self, path: str, dotted: tuple[str, ...]) -> Iterator[Node]:
        parts = self.parts(path)
        yield part(path, dotted[0])
        for name in (dotted[0], "*"):
            for imported in parts[name].imports if name in parts else ():
                yield from self._imported(imported, dotted)
        if dotted[0] not in parts:
            yield from (part(path, "*"), part(path, "__getattr__"))
            yield from [Node(Kind.DEFINITION, name=dotted[0])] * ("__getattr__" in parts)

    def behind_import(self, path: str, dotted: tuple[str, ...]) -> list[Node]:
        """What a name means in other files, if only imports bind it in this one."""
        found = self.parts(path).get(dotted[0], Part())
        return [] if found.code else [node for each in found.imports for node in self._imported(each, dotted)]

    def in_module(self, path: str) -> Iterator[Node]:
        """Leaves out the modules that it only imports for its own use."""
        yield part(path)
        for name, found in self.parts(path).items():
            if name == "*":
                files = (self.resolver.file(each.module) for each in found.imports)
                yield from (Node(Kind.MODULE, each) for each in files if each)
            elif "." not in name and name != AS_SCRIPT:
                yield part(path, name)
                for node in (node for each in found.imports for node in self._imported(each, (name,))):
                    is_below = _is_package(path) and is_within(node.path, parent(path))
                    yield from [node] * (node.kind is not Kind.MODULE or is_below)

    def in_program(self, path: str) -> Iterator[Node]:
        if path.endswith(".py"):
            yield from (part(path), part(path, AS_SCRIPT))
        else:
            for word in TOKEN.findall(self._text(path)):
                yield from self.of_string(path, word)

    def in_configs(self) -> Iterator[Node]:
        """Yields what config files give by a dotted name, as they do for Hydra's targets."""
        for path in self._head.paths:
            is_read = path.endswith(_CONFIGS) and not path.startswith((".", "docs/", "mkdocs"))
            for text in set(_DOTTED.findall(self._text(path))) if is_read else ():
                module, _, name = text.replace(":", ".").rpartition(".")
                if file := self.resolver.file(ModuleRef(path, module)):
                    yield Node(Kind.NAME, file, name)

    def _read_parts(self, path: str) -> dict[str, Part]:
        try:
            self._head.tree(path)
            parts = dict(parts_in(self._head, path))
        except (Unreadable, RecursionError):
            self.unreadable.add(path)
            return {}
        for name in sorted(set(self.changed.get(path, ())) - parts.keys()):
            parts[name] = Part()
            if owner := name.rpartition(".")[0]:
                parts[owner] = replace(parts[owner], members=[*parts[owner].members, name])
        return parts

    def _imported(self, imported: Imported, dotted: tuple[str, ...]) -> Iterator[Node]:
        """Yields what a dotted name means if this import binds its first word."""
        rest = dotted if imported.member == "*" else (*filter(None, [imported.member]), *dotted[1:])
        module, rest = imported.module, rest[:_MAX_DOTS]
        for at, name in enumerate(rest):
            if file := self.resolver.file(module):
                yield Node(Kind.NAME, file, ".".join(rest[at:]))
                if not _is_package(file) or (not rest[at + 1 :] and self._hides_submodule(file, name)):
                    return
            module = module.child(name)
        if file := self.resolver.file(module):
            yield Node(Kind.MODULE, file)

    def _hides_submodule(self, package: str, name: str) -> bool:
        """As `from .ops import ops` does."""
        found = self.parts(package).get(name, Part())
        return any(each.member and each.module.name.rpartition(".")[2] == name for each in found.imports)

    def _modules(self, path: str, start: str) -> list[str]:
        """Gives the modules whose dotted names may begin like this. A lone dot stands for the own package."""
        package, _, begun = start.rpartition(".")
        if begun and (file := self.resolver.file(ModuleRef(path, start))):
            return [file]
        if not (file := path if start == "." else package and self.resolver.file(ModuleRef(path, package))):
            return []
        begins = f"{parent(file)}/{begun}".lstrip("/")
        return [each for each in self._head.sources if each.startswith(begins) and not is_test_code(each)]

    def _named_by(self, path: str, text: str) -> list[Node]:
        """A string may name a file, a command, a module or anything in one."""
        if text.endswith((".py", ".sh", *_CONFIGS)):
            files = (each for each in self._head.by_basename.get(basename(text), ()) if not _is_package(each))
            return [Node(Kind.PROGRAM, each) for each in files if each != path]
        is_of_test = is_test_code(path)
        target = self._commands.get(text, text) if is_of_test else text
        words = [each for each in re.split(r"[.:]", target) if each.isidentifier()]
        found = [Node(Kind.STRING, name=each) for each in words[-1:]]
        if words[1:]:
            named = self._imported(Imported(ModuleRef(path, words[0])), tuple(words))
            # A package's name is mostly that of its logger.
            found += [each for each in named if each.kind is not Kind.MODULE or not _is_package(each.path)]
        for name in (text, f"{text}.__main__") if words[1:] or (words and is_of_test) else ():
            if file := self.resolver.file(ModuleRef(path, name)):
                found.append(Node(Kind.PROGRAM, file))
        return found

    def _text(self, path: str) -> str:
        return self._head.read_or_empty(path).decode(errors="replace")

    @cached_property
    def _commands(self) -> dict[str, str]:
        """The project's console scripts."""
        files = (each for name in _PACKAGING for each in self._head.by_basename.get(name, ()))
        return dict(pair for each in sorted(files) for pair in _COMMAND.findall(self._text(each)))

    @cached_property
    def _defined(self) -> set[str]:
        found = (re.findall(rb"(?:def|class) (\w+)", source) for source in self._head.sources.values())
        return {name.decode() for names in found for name in names}


def _is_package(path: str) -> bool:
    return basename(path) == "__init__.py"
