"""Recognises the IndexError of a rank for which `chunk` or `split` left no piece."""

import ast
import sys
from types import FrameType

from ...errors import evaluate, is_pure
from ...protocol import Indivisible
from ...source import syntax_of


def missing_piece(frame: FrameType, line: int) -> Indivisible | None:
    """Reads `x.chunk(n)[rank]` or `x.split(size)[rank]`, where rounding up left fewer pieces than ranks."""
    torch = sys.modules["torch"]
    nodes = list(ast.walk(syntax_of(frame.f_code.co_filename)))
    assigned = {
        ast.unparse(node.targets[0]): node.value
        for node in nodes
        if isinstance(node, ast.Assign) and frame.f_code.co_firstlineno <= node.lineno < line
    }
    for node in (node for node in nodes if isinstance(node, ast.Subscript) and node.lineno == line):
        call = assigned.get(ast.unparse(node.value), node.value)
        if isinstance(call, ast.Call) and ast.unparse(call.func) in ("list", "tuple"):
            call = call.args[0]
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
            continue
        operands = [call.func.value, *call.args, *(each.value for each in call.keywords)]
        if call.func.attr in ("chunk", "split") and all(map(is_pure, [*operands, node.slice])):
            values = [value for each in operands if (value := evaluate(each, frame)) is not torch]
            tensor, by, dim = values[0], values[1], values[2] if values[2:] else 0
            size, index = tensor.shape[dim], evaluate(node.slice, frame)
            ways = by if call.func.attr == "chunk" else torch.distributed.get_world_size()
            piece = -(-size // ways)
            if size % ways and (call.func.attr == "chunk" or by == piece) and size / piece <= index < ways:
                return Indivisible(size, int(ways), dim % tensor.ndim)
    return None
