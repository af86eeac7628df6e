"""Tells whether a test expects its result to depend on the device count."""

from collections.abc import Iterator

from bot.analysis.codebase import Codebase, Unreadable
from bot.model import Location
from bot.probe.names import words
from bot.rules.counts import is_count, measured
from bot.rules.evaluation import number_at
from bot.rules.flow import Program, Trace
from bot.rules.flow.terms import CHOICES, COLLECTIONS, COMPARISONS, FunctionRef, Op, Term, walk
from bot.rules.frameworks import RUN_ON_DEVICES

_CLOSENESS = ("allclose", "isclose", "array_equal", "equal")
_OPERANDS = ("actual", "desired", "expected", "first", "second")
_LAYOUT = {
    "shape", "shapes", "sharding", "shardings", "ndim", "size", "len", "rank", "axis", "spec", "mesh",
    "devices",
}  # fmt: skip
# Calls that compute values from all their arguments, and calls whose other arguments are shapes or axes.
_COMPUTING = {
    "float", "int", "abs", "sqrt", "log", "log2", "exp", "pow", "power", "min", "max", "round", "multiply",
    "divide", "add",
}  # fmt: skip
_REARRANGING = {
    "array", "asarray", "tensor", "as_tensor", "approx", "sum", "mean", "prod", "cumsum", "reshape", "view",
    "ravel", "flatten", "tile", "repeat", "roll", "broadcast_to", "astype", "to", "cpu", "tolist", "item",
    "list", "tuple", "sorted", "stack", "concatenate", "cat", "float32", "device_get",
}  # fmt: skip


def expects_count(head: Codebase, location: Location) -> bool:
    """Whether the test at this line asserts values against something computed from the count."""
    try:
        trace = head.shared(Program).trace_at(location)
    except Unreadable:
        return False
    if trace.function is None:
        return False
    inputs = {id(part.site) for call in trace.terms if _is_under_test(call, trace) for part in _given(call)}
    return any(
        _from_count(one, trace, inputs) and _is_result(other) and not _is_layout(one)
        for left, right in _compared(trace)
        for one, other in ((left, right), (right, left))
    )


def _compared(trace: Trace) -> Iterator[tuple[Term, Term]]:
    for term in trace.terms:
        said = set(words(term.name))
        calls_assert = term.op is Op.CALL and "assert" in said and not said & _LAYOUT
        if term.site.path != trace.path or not (term.op is Op.ASSERT or calls_assert):
            continue
        operands = [*term.args, *(term.keywords[name] for name in _OPERANDS if name in term.keywords)]
        operands = [operand for operand in operands if operand.op is not Op.OBJECT]
        if len(operands) > 1 and not said & {"true", "false"}:
            yield operands[0], operands[1]
            continue
        for part in walk(operands[0], _claims) if operands else ():
            if (part.is_operator(*COMPARISONS) or part.is_call(*_CLOSENESS)) and len(part.args) > 1:
                yield part.args[0], part.args[1]
                # `abs(result - expected) < tolerance`
                gaps = (gap for gap in walk(part.args[0], _magnitude) if gap.is_operator("-"))
                yield from ((gap.args[0], gap.args[1]) for gap in gaps)


def _claims(term: Term) -> tuple[Term, ...]:
    joins = term.is_operator("and", "or", "not") or term.is_call("all", "any", "bool", "item")
    return term.args if joins or term.op is Op.MANY else ()


def _magnitude(term: Term) -> tuple[Term, ...]:
    return term.args[:1] if term.is_call("abs", "max", "norm", "float") else ()


def _is_under_test(call: Term, trace: Trace) -> bool:
    if call.op is Op.APPLY or call.is_call(*RUN_ON_DEVICES):
        return True
    return isinstance(call.value, FunctionRef) and call.value.path != trace.path


def _given(call: Term) -> Iterator[Term]:
    """The arrays that go into a call."""
    return (part for arg in call.parts for part in walk(arg) if part.is_call("arange", "range", "full"))


def _from_count(value: Term, trace: Trace, inputs: set[int]) -> bool:
    def sources(term: Term) -> tuple[Term, ...]:
        return () if id(term.site) in inputs or _comes_from_project(term, trace) else _values_in(term)

    return any(is_count(part) for part in walk(value, sources))


def _comes_from_project(term: Term, trace: Trace) -> bool:
    """Whether the code under test returned it, and not a function that computes what to expect."""
    if term.origin is None:
        return False
    return _is_under_test(term.origin, trace) or any(part.is_call(*RUN_ON_DEVICES) for part in walk(term))


def _values_in(term: Term) -> tuple[Term, ...]:
    if term.op is Op.CALL:
        if term.name in ("full", "full_like"):
            return tuple(filter(None, [term.argument(1, "fill_value")]))
        if term.name in _COMPUTING or term.name in ("arange", "range"):
            return term.args
        return term.args[:1] if term.name in _REARRANGING else ()
    if term.is_operator("*") and (lists := [arg for arg in term.args if arg.op in COLLECTIONS]):
        return tuple(lists)
    if term.op is Op.INDEX:
        return term.args[:1]
    return term.parts if term.op in (Op.OPERATOR, Op.EACH, Op.DICT, *COLLECTIONS, *CHOICES) else ()


def _is_result(term: Term) -> bool:
    return number_at(term, 1) is None and not is_count(term) and not _is_layout(term)


def _is_layout(term: Term) -> bool:
    def inner(part: Term) -> tuple[Term, ...]:
        plain = part.op in (Op.INDEX, Op.TUPLE, Op.MANY) or part.is_call("tuple", "list", "dict", "set")
        return () if part.origin else part.args[:1] if plain else ()

    parts = [part for part in walk(term, inner) if not part.origin and not is_count(part)]
    named = (part for part in parts if part.op in (Op.ATTRIBUTE, Op.CALL))
    return any(map(measured, parts)) or any(_LAYOUT & {*words(part.name)} for part in named)
