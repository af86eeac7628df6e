"""Lists what a piece of code names, and so may run."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from bot.analysis.changes import is_inert
from bot.analysis.resolver import Imported, imported_by
from bot.analysis.syntax import Def, all_statements, defaults_of, dotted_name, is_fixture, last_name, nodes_of
from bot.probe.names import is_test_code

_IMPORTS = ("import_module", "importorskip", "__import__", "run_module")
_LOOKS_AT_OWN_MODULE = ("globals", "eval", "exec")
TOKEN = re.compile(r"[\w./:-]+")
# In a text with spaces, these show a command or a program, and not a message.
_RUNS = re.compile(r"\.(py|sh)\b|\bimport |(^| )(-m|python[\d.]*|torchrun|launch) ")
_MAX_TEXT = 20_000
# Calls and libraries that give a function's annotations an effect.
ANNOTATION_READERS = {"get_type_hints", "validate_call", "validate_arguments"}
ANNOTATION_READERS |= {"jaxtyped", "install_import_hook", "beartype", "typeguard", "plum", "multimethod"}
ANNOTATION_READERS |= {"tyro", "typer", "jsonargparse", "LightningCLI", "draccus", "pyrallis", "fastapi"}


@dataclass
class Uses:
    # Dotted names that start at a variable, and the imports that may bind that variable inside the code.
    names: set[tuple[str, ...]] = field(default_factory=set)
    imports: list[tuple[str, Imported]] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    # Strings, which may be names or paths; and the parameters that pytest may fill.
    strings: set[str] = field(default_factory=set)
    fixtures: set[str] = field(default_factory=set)
    # Patterns for the attributes, and beginnings of the modules, whose names it puts together.
    patterns: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    reads_globals: bool = False
    # Whether it gets a module, and an attribute, by a name that it is given.
    gets_any_module: bool = False
    gets_any_attribute: bool = False


def uses_of(path: str, code: Iterable[ast.AST]) -> Uses:
    uses = Uses()
    for root in code:
        if not isinstance(root, Def):
            _add(uses, path, [root], set())
            continue
        own = {each.arg for each in nodes_of(ast.arg, root.args)}
        if is_test_code(path) or is_fixture(root) or root.name.startswith("test"):
            uses.fixtures |= own
        _add(uses, path, head_of(root), set())
        _add(uses, path, [each for each in root.body if not is_inert(each)], own)
    return uses


def signatures_of(path: str, code: Iterable[ast.AST]) -> Uses:
    """What the annotations of its functions name, those of inner functions included."""
    inside = [node for root in code if isinstance(root, Def) for node in all_statements(root)]
    uses = Uses(imports=[pair for node in inside for pair in imported_by(path, node)])
    for function in (node for node in inside if isinstance(node, Def)):
        given = (each for each in ast.iter_child_nodes(function.args) if isinstance(each, ast.arg))
        uses.names |= names_in([function.returns, *(each.annotation for each in given)])
    return uses


def names_in(annotations: Iterable[ast.expr | None]) -> set[tuple[str, ...]]:
    """The dotted names in these, whether or not they are in quotes."""
    text = " ".join(map(ast.unparse, filter(None, annotations)))
    return {tuple(each.split(".")) for each in re.findall(r"\w+(?:\.\w+)*", text)}


def head_of(function: Def) -> list[ast.AST]:
    """What runs where a function is defined: its decorators and defaults."""
    return [*function.decorator_list, *filter(None, defaults_of(function.args).values())]


def _add(uses: Uses, path: str, pending: list[ast.AST], hidden: set[str]) -> None:
    while pending:
        match node := pending.pop():
            case ast.Name() | ast.Attribute() if dotted := dotted_name(node):
                uses.names.update([dotted] * (dotted[0] not in hidden))
                uses.attributes.update(dotted[1:])
                uses.reads_globals |= dotted[0] in _LOOKS_AT_OWN_MODULE
                uses.gets_any_module |= dotted == ("sys", "modules")
                continue
            case ast.Attribute(ast.Call(args=[ast.Name("__file__")]), "parent" | "parents" | "resolve"):
                continue
            case ast.Attribute(_, name):
                uses.attributes.add(name)
            case ast.Subscript(ast.Attribute(_, "modules"), ast.Name("__name__")):
                uses.reads_globals = True
            case ast.Subscript(ast.Call(ast.Name("globals")), ast.Constant(str(name))):
                uses.names.add((name,))
                continue
            case ast.Constant(str(text)):
                is_name = " " not in text and "\n" not in text
                uses.strings.update(TOKEN.findall(text[:_MAX_TEXT]) if is_name or _RUNS.search(text) else ())
            case ast.Import() | ast.ImportFrom():
                uses.imports += imported_by(path, node)
            case ast.Call():
                pending += _of_call(uses, node, hidden)
                continue
            case ast.arg():
                continue
        pending += (each for each in ast.iter_child_nodes(node) if not is_inert(each))


def _of_call(uses: Uses, call: ast.Call, hidden: set[str]) -> list[ast.AST]:
    """Gives the nodes that are left to look at."""
    inside: list[ast.AST] = [call.func, *call.args, *call.keywords]
    match last_name(call), call.args:
        # Unlike `getattr(module, name)`, this uses only one of the module's names.
        case "getattr" | "hasattr" | "setattr" | "object", [owner, ast.Constant(str(name)), *_] if (
            dotted := dotted_name(owner)
        ):
            uses.names.update([(*dotted, name)] * (dotted[0] not in hidden))
            uses.attributes.update(dotted[1:])
            inside.remove(owner)
        case "getattr", [_, name, *_]:
            pieces = _pieces(name)
            uses.patterns.update(["".join(re.escape(each) or r"\w*" for each in pieces)] * any(pieces))
            uses.gets_any_attribute |= not all(pieces)
        # A class's fields are followed anyway.
        case "get_type_hints", [ast.Name("cls"), *_]:
            inside.remove(call.func)
        case "getLogger", [ast.Constant()]:
            return [call.func]
        case "dirname", [ast.Name("__file__") | ast.Call(args=[ast.Name("__file__")])]:
            return []
        case name, [module, *_] if name in _IMPORTS:
            pieces = _pieces(module)
            uses.gets_any_module |= not all(pieces)
            is_own = pieces[0].startswith(".") or (not pieces[0] and "".join(pieces).startswith("."))
            uses.modules.update(["."] if is_own else filter(None, pieces[:1]))
    return inside


def _pieces(node: ast.expr) -> list[str]:
    """Splits an expression for a text into its pieces, of which the computed ones are empty."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.JoinedStr([_, *_] as values):
            return [piece for each in values for piece in _pieces(each)]
        case ast.BinOp(left, ast.Add(), ast.Constant() | ast.Name() as right) if not isinstance(
            left, ast.BinOp
        ):
            return [*_pieces(left), *_pieces(right)]
        case ast.BinOp(ast.Constant(str(text)), ast.Mod()) | ast.Call(
            ast.Attribute(ast.Constant(str(text)), "format")
        ):
            return [each for piece in re.split(r"%\w|\{\w*\}", text) for each in (piece, "")]
    return [""]
