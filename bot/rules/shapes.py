"""Works out the shape of an array where the code that builds it spells it out."""

import math

from bot.rules.evaluation import chosen, number_at
from bot.rules.flow.terms import COLLECTIONS, Op, Term

Shape = tuple[Term, ...]

_FILLED = ("ones", "zeros", "empty", "full")
_DRAWN = (
    "normal", "uniform", "randint", "integers", "bernoulli", "truncated_normal", "standard_normal",
    "random",
)  # fmt: skip
_SPREAD = ("rand", "randn")
_KEEPING = (
    "array", "asarray", "astype", "copy", "ones_like", "zeros_like", "full_like", "float32", "sin", "cos",
    "exp", "tanh", "abs", "sqrt", "device_put",
)  # fmt: skip
_MAX_STEPS = 12


def shape_of(array: Term, count: int, steps: int = _MAX_STEPS) -> Shape:
    """Returns the array's leading dimensions, as far as they are known."""
    for _ in range(steps):
        array = chosen(array, count)
        if array.is_call(*_KEEPING) and array.args:
            array = array.args[0]
        elif array.is_operator("MatMult"):
            return shape_of(array.args[0], count, steps - 1)[:1]
        elif array.is_operator("+", "-", "*", "/", "%", "**", "neg"):
            arrays = [arg for arg in array.args if arg.op is not Op.CONSTANT]
            if len(arrays) != 1 or arrays[0].op in COLLECTIONS:
                return ()
            array = arrays[0]
        else:
            shape = tuple(chosen(size, count) for size in _spelled(array, count))
            return _completed(shape, array, count) if array.is_call("reshape") else shape
    return ()


def dimensions(shape: Term | None, count: int) -> Shape:
    if shape is None:
        return ()
    shape = chosen(shape, count)
    return shape.args if shape.op is Op.TUPLE else (shape,)


def _completed(shape: Shape, reshape: Term, count: int) -> Shape:
    """Fills in the `-1` of `arange(12).reshape(-1, 2)`."""
    sizes = [size.integer or 0 for size in shape]
    source = reshape.args[0] if -1 in sizes and all(sizes) else None
    flat = _counted(source, count) if source and source.is_call("arange") else ()
    if not flat or not flat[0].integer:
        return shape
    rest = Term(Op.CONSTANT, flat[0].site, flat[0].key, value=flat[0].integer // abs(math.prod(sizes)))
    return tuple(rest if size.integer == -1 else size for size in shape)


def _spelled(array: Term, count: int) -> Shape:
    if array.op is Op.TUPLE and all(item.op in (Op.CONSTANT, Op.TUPLE) for item in array.args):
        return (Term(Op.CONSTANT, array.site, array.key, value=len(array.args)),)
    if array.op is not Op.CALL:
        return ()
    if array.name in _FILLED or array.name == "ShapeDtypeStruct":
        return dimensions(array.argument(0, "shape"), count)
    if array.name in _DRAWN:
        tuples = [arg for arg in array.args if chosen(arg, count).op is Op.TUPLE]
        named = array.keywords.get("shape") or array.keywords.get("size")
        return dimensions(named or next(iter(tuples), None), count)
    if array.name in _SPREAD and array.value:
        return array.args
    if array.name in ("reshape", "broadcast_to") and len(array.args) > 1:
        return array.args[1:] if array.args[2:] else dimensions(array.args[1], count)
    return _counted(array, count)


def _counted(array: Term, count: int) -> Shape:
    is_range = array.name == "arange" and len(array.args) in (1, 2)
    if is_range and all(number_at(start, count) == 0 for start in array.args[:-1]):
        size = array.args[-1]
        if isinstance(size.value, float) and size.value.is_integer():
            return (Term(Op.CONSTANT, size.site, size.key, value=int(size.value)),)
        return (size,)
    if array.name in ("eye", "identity") and array.args:
        return array.args[0], array.args[:2][-1]
    if array.name == "linspace":
        return dimensions(array.argument(2, "num"), count)
    return ()
