"""Which terms are counts of devices or ranks, and what a term comes to at a given count."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from bot.rules.flow.terms import Op, Term, walk
from bot.rules.vocabulary import names, names_count, names_group, names_members

_QUERIES = ("device_count", "local_device_count", "get_world_size")
_LISTINGS = ("devices", "local_devices")
_CONVERSIONS = ("array", "asarray", "list", "tuple", "sorted")
_MAX_DEPTH = 10
_MAX_NUMBER = 2**64
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "neg": operator.neg,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "min": min,
    "max": max,
    "gcd": math.gcd,
    "int": int,
}


def measured(term: Term) -> tuple[Term, int | None] | None:
    """For `len(x)`, `x.shape[1]`, `x.size(1)` or `x.numel()`: the array, and the axis if it is known."""
    if term.is_call("len") and term.args:
        return term.args[0], 0
    if term.name in ("size", "numel", "nelement") and term.op in (Op.CALL, Op.ATTRIBUTE) and term.args:
        return term.args[0], term.args[1].integer if term.args[1:] else None
    if term.op is Op.INDEX and term.args[0].name in ("shape", "size") and term.args[0].args:
        return term.args[0].args[0], term.args[1].integer
    return None


def is_all_devices(term: Term) -> bool:
    while term.is_call(*_CONVERSIONS) and term.args:
        term = term.args[0]
    return term.is_call(*_LISTINGS) and str(term.value).startswith("jax")


def is_device_count(term: Term) -> bool:
    """Whether it asks the framework, so that it follows the count of a sweep."""
    if term.is_call(*_QUERIES) and isinstance(term.value, str):
        return True
    array, _ = measured(term) or (None, None)
    return array is not None and is_all_devices(array)


def is_count(term: Term) -> bool:
    """Whether it is a number of devices or ranks, by its name or by where it comes from."""
    if is_device_count(term) or any(map(names_count, names(term))):
        return True
    if term.is_call("psum"):
        return bool(term.args) and term.args[0].integer == 1
    if term.is_call("getenv") and term.args:
        return names_count(str(term.args[0].value))
    array, _ = measured(term) or (None, None)
    return array is not None and (names_group(array) or (names_members(array) and term.op is not Op.INDEX))


def arithmetic(term: Term) -> tuple[Term, ...]:
    """The terms that a number is computed from by plain arithmetic."""
    plain = term.op in (Op.OPERATOR, Op.EITHER, Op.ANY) or term.is_call("int", "max", "min", "item", "prod")
    return term.parts if plain else ()


def counts_in(term: Term) -> list[Term]:
    return [part for part in walk(term, arithmetic) if is_count(part)]


def follows_count(term: Term) -> bool:
    return any(map(is_device_count, walk(term)))


def factors(term: Term) -> Iterator[Term]:
    parts = walk(term, lambda part: part.args if part.is_operator("*") else ())
    return (part for part in parts if not part.is_operator("*"))


def chosen(term: Term, count: int) -> Term:
    """The term with the choices made that are known at this count."""
    while (choice := _choice(term, count, _MAX_DEPTH)) is not None:
        term = choice
    return term


def number_at(term: Term, count: int, depth: int = _MAX_DEPTH) -> int | None:
    if is_device_count(term):
        return count
    if term.op is Op.CONSTANT or not depth:
        return term.integer
    if (choice := _choice(term, count, depth - 1)) is not None:
        return number_at(choice, count, depth - 1)
    if term.op not in (Op.OPERATOR, Op.CALL) or term.name not in _OPERATIONS or len(term.args) > 2:
        return None
    numbers = [number_at(arg, count, depth - 1) for arg in term.args]
    try:
        result = int(_OPERATIONS[term.name](*numbers)) if numbers and None not in numbers else None
    except (ZeroDivisionError, TypeError):
        return None
    return result if result is not None and abs(result) < _MAX_NUMBER else None


def truth_at(term: Term, count: int, depth: int = _MAX_DEPTH) -> bool | None:
    if term.op is Op.CONSTANT:
        return bool(term.value)
    if not depth or len(term.args) > 4:
        return None
    if term.is_operator("not", "and", "or"):
        truths = [truth_at(arg, count, depth - 2) if depth > 1 else None for arg in term.args]
        decisive = term.name == "or"
        if term.name != "not" and decisive in truths:
            return decisive
        return None if None in truths else not truths[0] if term.name == "not" else not decisive
    if term.is_operator("==", "!=", "in", "not in"):
        left, right = term.args
        if term.name.endswith("in") and right.op is not Op.TUPLE:
            return None
        options = right.args[:16] if term.name.endswith("in") else (right,)
        equal = [_equal(left, option, count, depth - 1) for option in options]
        return None if None in equal else any(equal) == (term.name in ("==", "in"))
    number = number_at(term, count, depth - 1)
    return None if number is None else bool(number)


def _equal(left: Term, right: Term, count: int, depth: int) -> bool | None:
    if left.op is right.op is Op.CONSTANT:
        return left.value == right.value
    if left.is_none or right.is_none:
        other = right if left.is_none else left
        built = other.op in (Op.OPERATOR, Op.TUPLE, Op.OBJECT, Op.CALL, Op.DICT)
        return False if built else None
    numbers = number_at(left, count, depth), number_at(right, count, depth)
    return None if None in numbers else numbers[0] == numbers[1]


def _choice(term: Term, count: int, depth: int) -> Term | None:
    if term.op is Op.EITHER:
        truth = truth_at(term.args[0], count, depth)
        return None if truth is None else term.args[1 if truth else 2]
    if term.is_operator("or") and len(term.args) == 2:
        truth = True if term.args[0].op is Op.CALL else truth_at(term.args[0], count, depth)
        return None if truth is None else term.args[0 if truth else 1]
    return None
