"""How to write the device count at one place of one file."""

import ast
import math
import posixpath
import re
from dataclasses import dataclass
from functools import lru_cache

from bot.analysis.folders import above, join
from bot.analysis.spans import def_around
from bot.analysis.syntax import last_name
from bot.fixes.context import EditContext
from bot.fixes.project import ProjectFiles, top_level
from bot.fixes.source import SourceFile, Splice
from bot.rules.vocabulary import names_count

# What must come before JAX's backend starts, which asking for the count does.
_PIN = re.compile(
    r"xla_force_host_platform_device_count|jax_num_cpu_devices|jax_platform|set_n_cpu_devices"
    r"|request_cpu_devices|jax\.distributed\.initialize|cuda_visible_devices",
    re.IGNORECASE,
)
_BEFORE_COLLECTION = ("pytest_configure", "pytest_sessionstart")


@dataclass(frozen=True)
class Spelling:
    text: str
    imports: tuple[Splice, ...] = ()


def mentions_count(node: ast.AST) -> bool:
    names = map(last_name, ast.walk(node))
    return any(names_count(name) or name in ("devices", "local_devices") for name in names)


def common_multiple(value: int, context: EditContext) -> int:
    return math.lcm(value, *context.counts)


def count_at(source: SourceFile, node: ast.expr, context: EditContext) -> Spelling | None:
    """None where the count cannot be asked for without harm."""
    if context.framework == "torch":
        return _world_size(source, node)
    if context.framework != "jax":
        return None
    if source.function_of(node) is None and not _may_start_jax(source, node, context):
        return None
    is_local = context.code.mentions("local_device_count") and not context.code.mentions("jax.device_count")
    jax = module_at(source, node, "jax")
    return Spelling(f"{jax.text}.{'local_' * is_local}device_count()", jax.imports)


def module_at(source: SourceFile, node: ast.expr | ast.stmt, module: str) -> Spelling:
    """The name that a module has at this node, with the import that it may need."""
    function = source.function_of(node)
    local = [each for each in top_level(function) if each.lineno < node.lineno] if function else []
    earlier = [each for each in source.preamble if function or each.lineno < node.lineno]
    imports = [each for each in (*local, *top_level(ast.Module(earlier, []))) if isinstance(each, ast.Import)]
    for alias in (alias for each in imports for alias in each.names):
        if alias.name == module or (not alias.asname and alias.name.startswith(f"{module}.")):
            return Spelling(alias.asname or module)
    # Beside the imports of its parts: the project may set variables first, or skip without the package.
    line, alone = f"import {module}", [each for each in (*earlier, *local) if source.stands_alone(each)]
    if beside := next((each for each in alone if _imports_from(each, module)), None):
        return Spelling(module, (source.before(beside, line),))
    if _pins(source):
        # JAX reads some variables as it is imported, so it is imported as late as can be.
        around = (each for each in (node, *source.ancestors(node)) if each in (function or source.tree).body)
        statement = next(each for each in around if isinstance(each, ast.stmt))
        if source.stands_alone(statement):
            return Spelling(module, (source.before(statement, line),))
    above_it = (each for each in alone if each.lineno < node.lineno)
    if others := [each for each in above_it if isinstance(each, ast.Import | ast.ImportFrom)]:
        return Spelling(module, (source.after(others[-1], line),))
    first = source.tree.body[ast.get_docstring(source.tree) is not None]
    return Spelling(module, (source.before(first, line),))


def _imports_from(node: ast.stmt, module: str) -> bool:
    names = [node.module or ""] if isinstance(node, ast.ImportFrom) and not node.level else []
    names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    return any(name.partition(".")[0] == module for name in names)


def _world_size(source: SourceFile, node: ast.expr) -> Spelling:
    function = source.function_of(node)
    start = source.statement_of(node).lineno
    earlier = [each for each in function.body if each.lineno < start] if function else []
    earlier = [each for each in earlier if (each.end_lineno or 0) < start]
    names = [each.arg for each in function.args.args] if function else []
    names += [ast.unparse(each.targets[0]) for each in earlier if isinstance(each, ast.Assign)]
    if known := [name for name in names if names_count(name)]:
        return Spelling(min(known, key=lambda name: "world" not in name.lower()))
    for call in (call for each in earlier for call in ast.walk(each) if isinstance(call, ast.Call)):
        if isinstance(call.func, ast.Attribute) and call.func.attr in ("init_process_group", "get_rank"):
            return Spelling(f"{ast.unparse(call.func.value)}.get_world_size()")
    torch = module_at(source, node, "torch")
    # A host with no GPU counts 0.
    return Spelling(f"max(1, {torch.text}.cuda.device_count())", torch.imports)


def _may_start_jax(source: SourceFile, node: ast.expr, context: EditContext) -> bool:
    """At import only the test's own file may, and only if every pin of the project has run by then."""
    if context.test is None or source.path != context.test.path:
        return False
    is_earlier = (line < node.lineno and not def_around(source.tree, line) for line in _pins(source))
    return all(is_earlier) and not _is_pinned_later(context.code.project, source.path)


@lru_cache(maxsize=256)
def _is_pinned_later(project: ProjectFiles, test_file: str) -> bool:
    """By another file, after this one is imported."""
    folder = posixpath.dirname(test_file)
    conftests = {join(each, "conftest.py") for each in above(test_file)} & project.head.paths
    siblings = {path for path in project.head.paths if posixpath.dirname(path) == folder} - {test_file}
    if any(_pins(project.source(path)) for path in siblings - conftests if path.endswith(".py")):
        return True
    sources = map(project.source, conftests)
    functions = (def_around(source.tree, line) for source in sources for line in _pins(source))
    return any(function and function.name not in _BEFORE_COLLECTION for function in functions)


@lru_cache(maxsize=4096)
def _pins(source: SourceFile) -> list[int]:
    return [source.line_at(match.start()) for match in _PIN.finditer(source.text)]
