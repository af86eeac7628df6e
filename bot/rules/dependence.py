"""Tells whether code depends on the topology, by itself or through the project's functions that it calls."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from bot.analysis.codebase import Codebase
from bot.analysis.resolver import ClassRef, Definition, Imported, Resolver, imported_by
from bot.analysis.syntax import (
    Def,
    all_statements,
    dotted_name,
    integer,
    last_name,
    mentions,
    nodes_of,
    statements_around,
    walk_except,
)
from bot.probe.names import counts_devices, is_rank, words
from bot.rules.frameworks import FRAMEWORKS
from bot.rules.frameworks.api import FrameworkApi
from bot.rules.frameworks.torch import WRAPPER_COLLECTIVES

# Further down, most code reaches some helper that asks for the rank.
MAX_DEPTH = 2
_REPORTS = re.compile(
    r"print|pprint|debug|info|warn(ing)?|error|log|vlog|(\w+_)?(print|log|warn)_(once|rank\w*)"
)
_COMMUNICATES = re.compile("gather|reduce|psum|pmean|broadcast")
_NUMBER_OF_HOSTS = re.compile(r"(n|num)_?(nodes|hosts|machines)|(node|host)_count")
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_WRAPPERS = {"accelerator", "fabric", "strategy", "dist", "comm"}
_COMPUTE = {
    "range", "slice", "reshape", "view", "chunk", "split", "array_split", "tensor_split", "divmod", "spawn",
}  # fmt: skip
# These take a number of ranks as well as they find one.
_TAKE_ANY_COUNT = ("DistributedSampler", "device_count", "set_device")


class Need(IntEnum):
    """What a run must have had several of, to show what the code does on several devices."""

    NOTHING = 0
    # A number will do, such as `world_size=4` from a test in one process.
    COUNT = 1
    DEVICES = 2
    RANKS = 3


class Use(NamedTuple):
    need: Need
    # It communicates or places data, which matters even where its result is unused.
    acts: bool = False


COLLECTIVE = Use(Need.RANKS, acts=True)


class Scope(NamedTuple):
    path: str
    function: Def | ast.Module


class Dependence:
    def __init__(self, codebase: Codebase) -> None:
        self._codebase, self._resolver = codebase, Resolver(codebase, external=FRAMEWORKS)
        self.of_function = cache(self._of_function)
        self._imports, self._attributes = cache(self._read_imports), cache(self._assigned_attributes)
        self._apis = cache(self._mentioned_apis)

    def need(self, scope: Scope, nodes: Iterable[ast.AST], depth: int = MAX_DEPTH) -> Need:
        """`nodes` are expressions and statements of the scope. What lies inside them is not looked at."""
        return max((use.need for use in self._uses(scope, list(nodes), depth)), default=Need.NOTHING)

    def communicates(self, scope: Scope, nodes: Iterable[ast.AST]) -> bool:
        return COLLECTIVE in self._uses(scope, list(nodes), MAX_DEPTH)

    def _of_function(self, scope: Scope, depth: int = MAX_DEPTH) -> Use:
        uses = list(self._uses(scope, walk_except([scope.function], has_no_effect), depth))
        acts = any(use.acts for use in uses)
        if isinstance(scope.function, Def) and not acts and _only_reports(scope.function):
            return Use(Need.NOTHING)
        return Use(max((use.need for use in uses), default=Need.NOTHING), acts)

    def _uses(self, scope: Scope, nodes: list[ast.AST], depth: int) -> Iterator[Use]:
        unused = {node.value for node in nodes if isinstance(node, ast.Expr)}
        # `jax.devices()[0]` is the same on every topology.
        first = {each.value for each in nodes if isinstance(each, ast.Subscript) and integer(each.slice) == 0}
        for node in nodes:
            if isinstance(node, ast.Call) and node not in first:
                use = self._of_call(scope, node, depth)
                yield from [use] if use.acts or node not in unused else ()
            elif isinstance(node, Def):
                yield from (self._of_name(scope, each) for each in node.decorator_list)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                is_of_mesh = words(last_name(node.value))[-1:] == ("mesh",)
                if any(is_of_mesh or node.attr in _of_arrays(api) for api in self._apis(scope.path)):
                    yield Use(Need.DEVICES)
            elif isinstance(node, ast.Constant) and node.value in _LAUNCHER_VARIABLES:
                yield Use(Need.COUNT)
            operands = _computed_with(node)
            if _computes_with_a_rank(node) or any(self._is_count(scope, each, depth) for each in operands):
                yield Use(Need.COUNT)

    def of_class(self, scope: Scope) -> Need:
        """Gives the need of what the class of a method keeps in its attributes."""
        return max(self._attributes(scope.path, self._owner(scope)).values(), default=Need.NOTHING)

    def _is_count(self, scope: Scope, node: ast.expr, depth: int) -> bool:
        """Goes by its name or, as for `self.stages = mesh.shape["stage"]`, by where an attribute is from."""
        if counts_devices(name := last_name(node)):
            # Beside false positives, these are the true ones.
            return name != "tp" or "fp" not in mentions([scope.function])
        is_own = depth > 0 and dotted_name(node)[:-1] == ("self",)
        return is_own and last_name(node) in self._attributes(scope.path, self._owner(scope))

    def _assigned_attributes(self, path: str, owner: ast.ClassDef | None) -> dict[str, Need]:
        found: dict[str, Need] = {}
        for method in (each for each in owner.body if isinstance(each, Def)) if owner else ():
            for assignment in (each for each in all_statements(method) if isinstance(each, ast.Assign)):
                targets = (dotted_name(each) for target in assignment.targets for each in ast.walk(target))
                if names := [each[1] for each in targets if each[:-1] == ("self",)]:
                    uses = self._uses(Scope(path, method), list(ast.walk(assignment.value)), 0)
                    need = max((use.need for use in uses if not use.acts), default=Need.NOTHING)
                    found |= {name: max(need, found.get(name, need)) for name in names if need}
        return found

    def _owner(self, scope: Scope) -> ast.ClassDef | None:
        line = getattr(scope.function, "lineno", 0)
        around = statements_around(self._codebase.tree_or_empty(scope.path), line)
        return next((each for each in around[::-1] if isinstance(each, ast.ClassDef)), None)

    def _of_call(self, scope: Scope, call: ast.Call, depth: int) -> Use:
        if last_name(call) == "isinstance" and call.args[1:]:
            # Only a wrapped model takes the branch.
            classes = nodes_of(ast.expr, call.args[1])
            wrappers = (each for each in classes if last_name(each).endswith("DataParallel"))
            return Use(max((self._of_name(scope, each).need for each in wrappers), default=Need.NOTHING))
        if any(each.arg == "dist_reduce_fx" for each in call.keywords):
            # TorchMetrics reduces this state over the ranks.
            return COLLECTIVE
        named = call.args[0] if last_name(call) == "partial" and call.args else call.func
        if (use := self._of_name(scope, named)).need or not depth:
            return use
        use = max((self.of_function(each, depth - 1) for each in self._callees(scope, named)), default=use)
        # A function of a count depends on the topology only for a caller that gives it one.
        given = (last_name(each) for each in ast.walk(call))
        return use if use.need is not Need.COUNT or any(map(counts_devices, given)) else Use(Need.NOTHING)

    def _of_name(self, scope: Scope, node: ast.expr) -> Use:
        if not isinstance(node, ast.Name | ast.Attribute):
            return Use(Need.NOTHING)
        start, *rest = dotted_name(node) or ("", last_name(node))
        full = ".".join([self._imports(scope).get(start, start), *rest])
        name, apis = full.rpartition(".")[2], self._apis(scope.path)
        for api in [api for api in apis if full.startswith(api.package)] or apis:
            need = Need.RANKS if api.world_size and name not in _TAKE_ANY_COUNT else Need.DEVICES
            need = Need.COUNT if name.endswith("Sampler") else need
            owner = words(last_name(node.value)) if isinstance(node, ast.Attribute) else ()
            is_wrapped = api.world_size and name in WRAPPER_COLLECTIVES and _WRAPPERS & {*owner[-1:]}
            if name not in api.harmless and _is_among(full, api.asks):
                return Use(need)
            if name not in api.harmless and (is_wrapped or _is_among(full, api.acts)):
                return Use(need, acts=True)
        return Use(Need.NOTHING)

    def _callees(self, scope: Scope, node: ast.expr) -> Iterator[Scope]:
        """Yields the project's functions that a name may mean. A class means its constructor."""
        resolver, dotted = self._resolver, dotted_name(node)
        bound = resolver.resolve(scope.path, dotted)
        found = [(each, rest) for each, rest in bound if isinstance(each, Definition)]
        if dotted[:1] in (("self",), ("cls",)) and (owner := self._owner(scope)):
            found = [(Definition(scope.path, owner), dotted[1:])]
        for (path, target), rest in found:
            if isinstance(target, ast.ClassDef) and len(rest) < 2:
                # `apply` of an autograd function runs its `forward`.
                name = {(): "__init__", ("apply",): "forward"}.get(rest) or rest[0]
                member = resolver.member(resolver.ancestry(ClassRef(path, target)), name)
                (path, target), rest = (member[1], ()) if member else (Definition(path, target), rest)
            if isinstance(target, Def) and not rest:
                yield Scope(path, target)

    def _read_imports(self, scope: Scope) -> Mapping[str, str]:
        """Maps the names that are imported in the scope or its file to their dotted names."""
        top = ((name, each) for name, bound in self._resolver.names_in(scope.path).items() for each in bound)
        own = (pair for each in all_statements(scope.function) for pair in imported_by(scope.path, each))
        imported = ((name, each) for name, each in (*top, *own) if isinstance(each, Imported))
        return {name: f"{each.module.name}.{each.member}".strip(".") for name, each in imported}

    def _mentioned_apis(self, path: str) -> list[FrameworkApi]:
        """In a file that names no framework, `Mesh` or `barrier` is something else."""
        source = self._codebase.read_or_empty(path)
        return [api for name, api in FRAMEWORKS.items() if name.encode() in source]


def has_no_effect(node: ast.AST) -> bool:
    """Whether it only reports, or handles an error: no result depends on it."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        is_report = bool(_REPORTS.fullmatch(last_name(node.value).lstrip("_")))
        return is_report and not any(map(_COMMUNICATES.search, map(last_name, nodes_of(ast.Call, node))))
    if isinstance(node, ast.If):
        # A condition that guards a refusal is a result; one that guards a message is not.
        inside = [*node.body, *node.orelse]
        return all(has_no_effect(each) and not isinstance(each, ast.Raise) for each in inside)
    return isinstance(node, ast.Raise | ast.ExceptHandler | ast.JoinedStr | ast.arguments)


def computes_with_hosts(function: Def) -> bool:
    """Whether it computes with, or tests, the number of hosts, or reads how many ranks each has."""
    if any(each.value == "LOCAL_WORLD_SIZE" for each in nodes_of(ast.Constant, function)):
        return True
    return any(_NUMBER_OF_HOSTS.fullmatch("_".join(words(last_name(each)))) for each in operands_in(function))


def operands_in(function: ast.AST) -> Iterator[ast.expr]:
    return (each for node in walk_except([function], has_no_effect) for each in _computed_with(node))


def _only_reports(function: Def) -> bool:
    """Whether it is named for logging and returns nothing. It asks for the rank so as to log once."""
    is_named = bool(_REPORTS.fullmatch("".join(words(function.name)[:1])))
    return is_named and not any(each.value for each in nodes_of(ast.Return, function))


def _of_arrays(api: FrameworkApi) -> list[str]:
    return [name for name in api.asks if name.startswith(("sharding", "addressable", "is_fully"))]


def _is_among(full: str, names: Iterable[str]) -> bool:
    return any(
        full.startswith(name) if name.endswith(".") else f".{full}".endswith(f".{name}") for name in names
    )


def _computes_with_a_rank(node: ast.AST) -> bool:
    """In `(rank + 1) % size` and `rows * local_rank`, the names leave no doubt."""
    match node:
        case ast.BinOp(ast.BinOp(left, ast.Add() | ast.Sub(), right), ast.Mod()):
            return is_rank(last_name(left)) or is_rank(last_name(right))
        case ast.BinOp(left, ast.Mult() | ast.Add(), right):
            return any(words(last_name(each))[-2:] == ("local", "rank") for each in (left, right))
    return False


def _computed_with(node: ast.AST) -> list[ast.expr]:
    """The operands of arithmetic or a comparison. A count that is only passed on changes nothing."""
    match node:
        case ast.BinOp(left, _, right):
            return [left, right]
        case ast.AugAssign(value=value):
            return [value]
        case ast.Compare(left, [operator, *_], others) if not isinstance(operator, ast.Is | ast.IsNot):
            # Every count is above 0, and not every rank.
            is_with_zero = any(integer(each) == 0 for each in (left, *others))
            return [each for each in (left, *others) if not is_with_zero or is_rank(last_name(each))]
        case ast.Slice(lower, upper, step):
            return [each for each in (lower, upper, step) if each]
        case ast.Call(args=args) if last_name(node) in _COMPUTE:
            return [*args, *(each.value for each in node.keywords)]
    return []
