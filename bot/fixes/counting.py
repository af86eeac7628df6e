"""Writes the device count, and any import that it needs, at a given place in a file."""

import ast
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from bot.analysis.folders import above, join, parent
from bot.analysis.resolver import imported_by
from bot.analysis.syntax import def_around, last_name, mentions, nodes_of, scope_statements, span
from bot.fixes.context import EditContext
from bot.fixes.project import ProjectFiles
from bot.fixes.source import SourceFile, Splice
from bot.rules.frameworks import BACKEND_SETTINGS, DEVICE_LISTINGS, FRAMEWORKS
from bot.rules.frameworks.api import WorldSizeApi
from bot.rules.vocabulary import is_count_name

_BACKEND_SETTING = re.compile("|".join(map(re.escape, BACKEND_SETTINGS)), re.IGNORECASE)
_BEFORE_COLLECTION = ("pytest_configure", "pytest_sessionstart")


@dataclass(frozen=True)
class Spelling:
    text: str
    imports: tuple[Splice, ...] = ()


def mentions_count(node: ast.AST) -> bool:
    names = map(last_name, ast.walk(node))
    return any(is_count_name(name) or name in DEVICE_LISTINGS for name in names)


def common_multiple(value: int, context: EditContext) -> int:
    return math.lcm(value, *context.counts)


def count_at(
    source: SourceFile, node: ast.expr, context: EditContext, as_rank: bool = False
) -> Spelling | None:
    """Writes the device count at this node, or returns None if asking for it there would do harm.

    `as_rank` says that the code runs as one rank of a group, and so can ask for the group's size.
    """
    if not (api := FRAMEWORKS.get(context.framework or "")):
        return None
    if world := api.world_size:
        # On a rank, a variable named after the device count need not hold the size of the group.
        if (known := _world_size(source, node, world)) and not (as_rank and "device_count" in known):
            return Spelling(known)
        if as_rank:
            module = module_at(source, node, world.module)
            return Spelling(f"{module.text}.{world.call}", module.imports)
    at_import = source.at_import(node)
    if at_import and api.count_starts_backend and not _may_start_backend(source, node, context):
        return None
    module, code, local = module_at(source, node, api.package), context.code, api.local_device_count
    is_local = local and code.mentions(local) and not code.mentions(f"{api.package}.{api.count_queries[0]}")
    text = f"{module.text}.{local}()" if is_local else api.device_count.format(module.text)
    return Spelling(text, module.imports)


def module_at(source: SourceFile, node: ast.expr | ast.stmt, module: str) -> Spelling:
    """Returns the name that a module has at this node, with the import to add if there is none."""
    function = source.function_of(node)
    body = function.body if function else ()
    own = [each for each in scope_statements(body) if each.lineno < node.lineno]
    local = [each for each in own if _branches(source, each) <= _branches(source, node)]
    earlier = [each for each in source.preamble if function or each.lineno < node.lineno]
    loaded = scope_statements([each for each in earlier if not _is_skipped(each, node)])
    imports = [each for each in (*local, *loaded) if isinstance(each, ast.Import)]
    for alias in (alias for each in imports for alias in each.names):
        if alias.name == module or (not alias.asname and alias.name.startswith(f"{module}.")):
            return Spelling(alias.asname or module)
    # Import it next to its submodules: the project may set variables first, or skip without the package.
    line, alone = f"import {module}", [each for each in (*earlier, *local) if source.stands_alone(each)]
    if beside := next((each for each in alone if _imports_from(each, module)), None):
        return Spelling(module, (source.before(beside, line),))
    # JAX reads some variables as it is imported, so it is imported as late as can be. And an import in
    # another branch of the function would hide one at the top of the file.
    if _setting_lines(source) or any(_imports_from(each, module) for each in own):
        around = (each for each in (node, *source.ancestors(node)) if each in (function or source.tree).body)
        statement = next(each for each in around if isinstance(each, ast.stmt))
        if source.stands_alone(statement):
            return Spelling(module, (source.before(statement, line),))
    above_it = (each for each in alone if each.lineno < node.lineno)
    if others := [each for each in above_it if isinstance(each, ast.Import | ast.ImportFrom)]:
        return Spelling(module, (source.after(others[-1], line),))
    first = source.tree.body[ast.get_docstring(source.tree) is not None]
    return Spelling(module, (source.before(first, line),))


def _branches(source: SourceFile, node: ast.AST) -> set[tuple[ast.AST, bool]]:
    steps = pairwise([node, *source.ancestors(node)])
    return {(outer, inner in outer.body) for inner, outer in steps if isinstance(outer, ast.If)}


def _is_skipped(statement: ast.stmt, node: ast.expr | ast.stmt) -> bool:
    """Whether it is a block that does not run on import. Other conditions ask if a package is there."""
    names = mentions([statement.test]) if isinstance(statement, ast.If) else set()
    return bool(names & {"TYPE_CHECKING", "__main__"}) and node.lineno not in span(statement)


def _imports_from(node: ast.stmt, package: str) -> bool:
    modules = (each.module for _, each in imported_by("", node))
    return any(not module.level and module.name.partition(".")[0] == package for module in modules)


def _world_size(source: SourceFile, node: ast.expr, api: WorldSizeApi) -> str | None:
    """Writes the world size with a variable or a module that the function has used by this node."""
    if not (function := source.function_of(node)):
        return None
    earlier = [each for each in function.body if span(each).stop <= source.statement_of(node).lineno]
    names = [each.arg for each in function.args.args]
    names += [ast.unparse(each.targets[0]) for each in earlier if isinstance(each, ast.Assign)]
    if known := [name for name in names if is_count_name(name)]:
        return min(known, key=lambda name: "world" not in name.lower())
    for call in (call for each in earlier for call in nodes_of(ast.Call, each)):
        if isinstance(call.func, ast.Attribute) and call.func.attr in api.related:
            return f"{ast.unparse(call.func.value)}.{api.call}"
    return None


def _may_start_backend(source: SourceFile, node: ast.expr, context: EditContext) -> bool:
    """Whether it is safe to start the backend at import: only in the test's file, after all settings."""
    if context.test is None or source.path != context.test.path:
        return False
    is_earlier = (line < node.lineno and not def_around(source.tree, line) for line in _setting_lines(source))
    return all(is_earlier) and not _is_set_later(context.code.project, source.path)


@lru_cache(maxsize=256)
def _is_set_later(project: ProjectFiles, test_file: str) -> bool:
    folder = parent(test_file)
    conftests = {join(each, "conftest.py") for each in above(test_file)} & project.head.paths
    siblings = {path for path in project.head.paths if parent(path) == folder} - {test_file}
    if any(_setting_lines(project.source(path)) for path in siblings - conftests if path.endswith(".py")):
        return True
    sources = map(project.source, conftests)
    functions = (def_around(source.tree, line) for source in sources for line in _setting_lines(source))
    return any(function and function.name not in _BEFORE_COLLECTION for function in functions)


@lru_cache(maxsize=4096)
def _setting_lines(source: SourceFile) -> list[int]:
    return [source.line_at(match.start()) for match in _BACKEND_SETTING.finditer(source.text)]
