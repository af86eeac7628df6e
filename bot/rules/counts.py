"""Recognises the terms that are a number of devices or ranks."""

from collections.abc import Iterator

from bot.rules.flow import Op, Term, walk
from bot.rules.frameworks import COUNT_QUERIES, DEVICE_LISTINGS, FRAMEWORKS
from bot.rules.vocabulary import is_count_name, named_as_group, named_as_members

_CONVERSIONS = ("array", "asarray", "list", "tuple", "sorted")


def measured(term: Term) -> tuple[Term, int | None] | None:
    """Returns the array and, if known, the axis of `len(x)`, `x.shape[1]`, `x.size(1)` or `x.numel()`."""
    if term.is_call("len") and term.args:
        return term.args[0], 0
    if term.name in ("size", "numel", "nelement") and term.op in (Op.CALL, Op.ATTRIBUTE) and term.args:
        return term.args[0], term.args[1].integer if term.args[1:] else None
    if term.op is Op.INDEX and term.args[0].name in ("shape", "size") and term.args[0].args:
        return term.args[0].args[0], term.args[1].integer
    return None


def is_all_devices(term: Term) -> bool:
    term = term.unwrapped(*_CONVERSIONS)
    return term.is_call(*DEVICE_LISTINGS) and term.dotted.startswith(tuple(FRAMEWORKS))


def is_device_count(term: Term) -> bool:
    """Whether it asks the framework for the count, and so changes with the count of a sweep."""
    if term.is_call(*COUNT_QUERIES) and isinstance(term.value, str):
        return True
    array, _ = measured(term) or (None, None)
    return array is not None and is_all_devices(array)


def is_count(term: Term) -> bool:
    """Whether it is a number of devices or ranks, by its name or by where it comes from."""
    if is_device_count(term) or any(map(is_count_name, term.names)):
        return True
    if term.is_call("psum"):
        return bool(term.args) and term.args[0].integer == 1
    if term.is_call("getenv") and term.args:
        return is_count_name(str(term.args[0].value))
    array, _ = measured(term) or (None, None)
    return bool(array and (named_as_group(array) or (named_as_members(array) and term.op is not Op.INDEX)))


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
