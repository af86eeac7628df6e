"""Splits a module into the parts that selection follows, and tells which of them a change has altered."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bot.analysis.changes import is_inert, same_code
from bot.analysis.codebase import Codebase
from bot.analysis.resolver import Imported, imported_by
from bot.analysis.syntax import Def, all_statements, dotted_name, mentions, nodes_of, scope_statements

# The statements that run on import for their effects, and those that run only in a script.
ON_IMPORT, AS_SCRIPT = "<module>", "<main>"
_OWN_VALUES = Def | ast.ClassDef | ast.Dict | ast.List | ast.Set
_LISTED = re.compile(r"'\w+'|[, ]")
# The tests of the `if` statements around a statement, and the like, each with the name of its block.
_Conditions = tuple[ast.AST | str, ...]


@dataclass
class Part:
    """All that binds one name at the top of a module, or one method or class in a class."""

    code: list[ast.AST] = field(default_factory=list)
    imports: list[Imported] = field(default_factory=list)
    conditions: list[ast.AST | str] = field(default_factory=list)
    # Of a class, whose `code` leaves these out: the names of its methods and classes.
    members: list[str] = field(default_factory=list)
    # Its `def` and `class` statements.
    definitions: list[Def | ast.ClassDef] = field(default_factory=list)

    @property
    def has_bases(self) -> bool:
        return any(isinstance(each, ast.ClassDef) and each.bases for each in self.definitions)

    @property
    def heads(self) -> list[ast.AST]:
        """The code in its conditions, such as the `open(...)` of a `with`."""
        return [each for each in dict.fromkeys(self.conditions) if isinstance(each, ast.AST)]


def parts_of(path: str, tree: ast.Module) -> dict[str, Part]:
    """A member of a class is called `Class.member`."""
    parts: dict[str, Part] = defaultdict(Part)

    def add(name: str, code: Sequence[ast.AST], conditions: _Conditions) -> Part:
        parts[name].code += code
        # The mark tells which of several statements a condition is around.
        parts[name].conditions += (*conditions, ";") if code else conditions
        return parts[name]

    def visit(body: Sequence[ast.stmt], owner: str, conditions: _Conditions) -> None:
        for node in (each for each in body if not is_inert(each)):
            if isinstance(node, Def | ast.ClassDef):
                name = f"{owner}.{node.name}".lstrip(".")
                parts[owner].members += [name] * bool(owner and name not in parts)
                code = (
                    [node] if isinstance(node, Def) else [*node.decorator_list, *node.bases, *node.keywords]
                )
                add(name, code, conditions).definitions.append(node)
                visit(() if isinstance(node, Def) else node.body, name, ())
            elif isinstance(node, ast.If) and not owner and _only_in_a_script(node.test):
                add(AS_SCRIPT, [node.test, *node.body], ())
                visit(node.orelse, owner, conditions)
            elif blocks := _blocks(node):
                for label, block in blocks:
                    visit(block, owner, (*conditions, *label))
            elif owner:
                add(owner, [node], conditions)
            else:
                # A loop or a `match` runs on import as a whole, and may bind names too.
                for name, imported in (
                    pair for each in all_statements(node) for pair in imported_by(path, each)
                ):
                    add(name, (), conditions).imports.append(imported)
                if not isinstance(node, ast.Import | ast.ImportFrom):
                    for name in _assigned(node) or [_extended(node, parts)]:
                        add(name, [node], conditions)

    visit(tree.body, "", ())
    parts.pop("", None)
    return dict(parts)


def parts_in(codebase: Codebase, path: str) -> Mapping[str, Part]:
    """They are shared, and must not be modified. A file that cannot be read has none."""
    return codebase.shared(_parts_in, path)


def _parts_in(codebase: Codebase, path: str) -> Mapping[str, Part]:
    return parts_of(path, codebase.tree_or_empty(path))


def _only_in_a_script(test: ast.expr) -> bool:
    match test:
        case ast.BoolOp(ast.And(), values):
            return any(map(_only_in_a_script, values))
        case ast.Compare(_, [ast.Eq()]):
            return "__main__" in mentions([test])
    return False


def _blocks(node: ast.stmt) -> list[tuple[_Conditions, Sequence[ast.stmt]]]:
    match node:
        case ast.If(test, body, orelse):
            return [((test, "if"), body), ((test, "else"), orelse)]
        case ast.Try(body, handlers, orelse, finalbody):
            caught = (((each.type or "except",), each.body) for each in handlers)
            return [(("try",), [*body, *orelse]), *caught, ((), finalbody)]
        case ast.With(items, body):
            return [(tuple(items), body)]
    return []


def _assigned(node: ast.stmt) -> list[str]:
    """The names that a statement binds, if it does nothing else."""
    match node:
        case ast.Assign(targets):
            pass
        case ast.AnnAssign(target) | ast.AugAssign(target):
            targets = [target]
        case _:
            return []
    inside = [each for target in targets for each in ast.walk(target)]
    is_plain = not any(isinstance(each, ast.Attribute | ast.Subscript) for each in inside)
    return [each.id for each in inside if isinstance(each, ast.Name)] if is_plain else []


def _extended(node: ast.stmt, parts: Mapping[str, Part]) -> str:
    """`f.defvjp(...)` and `TABLE[key] = g` belong to the function or the table that the module has made."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) | ast.Assign(
            [ast.Attribute(ast.Name(name)) | ast.Subscript(ast.Name(name))]
        ) if name in parts:
            values = (getattr(each, "value", each) for each in parts[name].code)
            is_function = any(isinstance(each, Def) for each in parts[name].definitions)
            is_table = any(isinstance(each, _OWN_VALUES) for each in values)
            # A class's method may do anything.
            if is_function or is_table or (parts[name].definitions and isinstance(node, ast.Assign)):
                return name
    return ON_IMPORT


def altered(old: ast.Module, new: ast.Module, is_package: bool) -> set[str]:
    """Names the parts that differ between two versions of a module, the added and removed ones included."""
    before, after = parts_of("", old), parts_of("", new)

    def behaviour(part: Part | None) -> list[object]:
        return [part.code, [*dict.fromkeys(part.imports)], part.conditions] if part else []

    names = {
        name
        for name in before.keys() | after.keys()
        if not same_code(behaviour(before.get(name)), behaviour(after.get(name)))
    }
    for parts, tree, other in ((before, old, new), (after, new, old)):
        imported = set() if is_package else _imported_among(names, parts)
        imported |= {each.rpartition(".")[2] for each in _submodules(tree) - _submodules(other)}
        # What is imported and never used is there for its effects.
        if imported and imported - mentions([tree]):
            names.add(ON_IMPORT)
    if "__all__" in names:
        names |= _exports_between(before, after)
    was, is_now = _places(old), _places(new)
    moved = {key for key in was.keys() & is_now.keys() if was[key] != is_now[key]}
    return names | {ON_IMPORT if is_import else name for name, is_import in moved}


def _exports_between(*versions: Mapping[str, Part]) -> set[str]:
    """The names that `import *` may give in one version and not in the other."""
    old, new = (parts.get("__all__", Part()) for parts in versions)
    was, is_now = ([_LISTED.sub("", ast.unparse(each)) for each in found.code] for found in (old, new))
    if was == is_now and same_code(old.conditions, new.conditions):
        pairs = zip(old.code, new.code, strict=True)
        names = {name for one, other in pairs for name in mentions([one]) ^ mentions([other])}
    else:
        names = mentions([*old.code, *new.code]).union(*versions)
    return {name for name in names if name.isidentifier() or name == "*"}


def _imported_among(names: set[str], parts: Mapping[str, Part]) -> set[str]:
    known = names & parts.keys() - {"*"}
    return {name for name in known for each in parts[name].imports if each.module.name != "__future__"}


def _submodules(tree: ast.Module) -> set[str]:
    """`import a.b` and `import a.c` bind the same name, so no part tells them apart."""
    statements = (each for each in scope_statements(tree.body) if isinstance(each, ast.Import))
    return {each.name for node in statements for each in node.names if "." in each.name and not each.asname}


def _places(tree: ast.Module) -> dict[tuple[str, bool], list[int]]:
    """By name, and whether it is imported: how many statements before its own can affect its value.

    Those are the ones with effects, such as setting a variable, and those that bind a name which it reads.
    """
    found: dict[tuple[str, bool], list[int]] = defaultdict(list)
    effects, bindings = 0, Counter[str]()
    for node in tree.body:
        imported, assigned = [name for name, _ in imported_by("", node)], _assigned(node)
        found |= {(name, True): [effects] for name in imported}
        for name in assigned:
            found[name, False] += [effects, *(bindings[each] for each in sorted(mentions([node])))]
        bindings.update([*imported, *assigned, getattr(node, "name", "")])
        effects += isinstance(node, ast.Expr | ast.Assign) and not is_inert(node) and not assigned
    return found


def keeps_argument(function: ast.AST) -> bool:
    """Whether it puts something that it is given into a container, as a registering decorator does."""
    given = {each.arg for each in nodes_of(ast.arg, function)}
    local = {each.id for each in nodes_of(ast.Name, function) if isinstance(each.ctx, ast.Store)}
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Subscript(container)], value):
                values = [value]
            case ast.Call(ast.Attribute(container, "append" | "add" | "setdefault" | "insert"), values):
                pass
            case _:
                continue
        kept = (each for value in values for each in getattr(value, "elts", [value]))
        if local.isdisjoint(dotted_name(container)[:1]) and any(
            isinstance(each, ast.Name) and each.id in given for each in kept
        ):
            return True
    return False
