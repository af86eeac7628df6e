"""Let a mesh of a fixed shape, or a fixed number of devices, follow the count."""

import ast
import math
from collections.abc import Iterator

from bot.analysis.syntax import integer, last_name, span
from bot.fixes.context import EditContext
from bot.fixes.counting import count_at
from bot.fixes.edit import Edit, replace_step
from bot.fixes.literals import name_given
from bot.fixes.protected import is_layout, is_protected
from bot.fixes.source import SourceFile
from bot.model import Kind
from bot.probe.names import names_a_scheme


def edits(context: EditContext) -> Iterator[Edit]:
    """Applies to a test that passes at exactly one count, which is the size of its mesh."""
    if context.kind not in (Kind.INDIVISIBLE, Kind.FAILS_AT_SCALE) or len(context.passing) != 1:
        return
    (devices,) = context.passing
    is_about_mesh = context.size is None and context.about_mesh
    # Where a size of data did not divide, a wider mesh could only take the splitting away from it.
    if not is_about_mesh and context.size not in (None, devices):
        return
    for source, node in context.code.nodes(ast.expr):
        axes = _axes(source, node, is_about_mesh)
        # A group that takes all ranks would only hide what goes wrong where there are several.
        if axes == [node] and context.size is None and not is_about_mesh and _is_of_a_group(source, node):
            continue
        sizes = tuple(integer(axis) or 0 for axis in axes)
        if not axes or math.prod(sizes) != devices or (devices == 1 and not is_about_mesh):
            continue
        # Grow the axis that is already split, so that the test goes on splitting the same thing.
        grown = axes[sizes.index(max(sizes))]
        if is_protected(source, grown, context) or not (count := count_at(source, grown, context)):
            continue
        others = devices // max(sizes)
        text = count.text if others == 1 else f"{count.text} // {others}"
        reason = f"This fixes the number of devices at {devices}."
        step = replace_step(source, grown, text, reason, imports=count.imports)
        # The test may have other meshes of as many devices, such as one of `devices()[:4]` in its set-up.
        lines = span(source.statement_of(grown))
        has_failed = any(at.path == source.path and at.line in lines for at in context.trail[-1:])
        cost = (-1 if is_about_mesh else 2) + 0.5 * (len(axes) == 1) - 2 * has_failed
        yield Edit(cost - 2 * (sizes == context.shape) - context.bonus(step.location), (step,))


def _axes(source: SourceFile, node: ast.AST, is_about_mesh: bool) -> list[ast.expr]:
    """Returns the numbers of a mesh's shape. If the failure is about a mesh, any shape may be that one."""
    parent = source.parents[node]
    match node:
        case ast.Call(func=ast.Attribute(value=value, attr="reshape"), args=axes):
            return axes if "device" in ast.unparse(value) or is_about_mesh else []
        case ast.Tuple(elts=axes) | ast.List(elts=axes) | ast.Dict(values=axes):
            name = last_name(parent) or name_given(source, parent, node) or ""
            return axes if is_about_mesh or is_layout(name) else []
        case ast.Constant() if is_layout(name_given(source, parent, node) or ""):
            return [node]
    return []


def _is_of_a_group(source: SourceFile, node: ast.expr) -> bool:
    return names_a_scheme(name_given(source, source.parents[node], node) or "")
