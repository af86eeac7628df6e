"""Cheap reasons to pass over a call, before its arguments are copied and before it is replayed."""

import inspect
from collections.abc import Iterator
from typing import Any

from .. import names
from ..arrays import NoValues, framework
from ..project import Project
from ..record.call import OpenCall
from ..record.contents import Contents, attributes
from ..record.functions import Function, origin
from .arguments import MAX_PARTS, Composite, Data, is_record, slots
from .fake_rank import COUNT_QUERIES


def words_near(function: Function, args: tuple[Any, ...], project: Project) -> frozenset[str]:
    """Gives the function's own words, and those of the globals, methods and properties that it names."""
    cls = type(args[0]) if args and is_record(args[0], project) else object
    near = _named(function.names, function.globals, cls)
    # The constructor of a base class may be the one that asks for the count.
    if function.code.co_name == "__init__":
        for base in filter(None, (origin(vars(each).get("__init__"), project.path) for each in cls.__mro__)):
            near += [base, *_named(frozenset(base.__code__.co_names), base.__globals__, cls)]
    called = (origin(each, project.path) for each in near if callable(each))
    return function.words.union(*(each.__code__.co_names for each in called if each))


def _named(used: frozenset[str], globals: dict[str, Any], cls: type) -> list[Any]:
    members = (inspect.getattr_static(cls, name, None) for name in used if cls is not object)
    methods = [member.fget if isinstance(member, property) else member for member in members]
    return [globals[name] for name in used & globals.keys()] + methods


def mentions_count(
    function: Function, words: frozenset[str], args: tuple[Any, ...], kwargs: dict[str, Any], project: Project
) -> bool:
    code = function.code
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    held = {name for value in (*args, *kwargs.values()) for name in _integer_members(value, project, 2)}
    sharding = names.is_about_sharding(function.name)
    return bool(words & COUNT_QUERIES) or any(
        names.is_count(name) or names.is_rank(name) or (sharding and names.is_count(name, weak=True))
        for name in (*parameters, *kwargs, *(held & words))
    )


def _integer_members(value: Any, project: Project, depth: int) -> Iterator[str]:
    if depth and (len(value) <= MAX_PARTS if isinstance(value, dict) else is_record(value, project)):
        for name, part in (value if isinstance(value, dict) else attributes(value)).items():
            yield from [str(name)] if type(part) is int else _integer_members(part, project, depth - 1)


def is_guarded(call: OpenCall, test_path: str) -> bool:
    """Whether a caller pads or checks, and so may never pass on a length that does not divide."""
    callers = [outer for outer in call.callers if outer.function.place.path != test_path]
    return any(each.minds_remainders for outer in callers for each in outer.ran if each is not call.function)


def may_be_share(result: object, arguments: Composite, project: Project) -> bool:
    """Whether the result holds samples, indices, or floats that were in the arguments."""
    try:
        held = [array for array in Contents(project, {}).add(result).data if array.ndim]
    except NoValues:  # a generator
        return True
    if not held:
        return not isinstance(result, (type(None), int, float)) and not framework(result)
    if any(array.dtype.kind in "iub" or not array.size for array in held):
        return True
    returned = {value for array in held for value in array.ravel()[:8].tolist()}
    given = (value.values for _, value in slots(arguments) if isinstance(value, Data))
    return any(isinstance(each, list) or not returned.isdisjoint(each.ravel().tolist()) for each in given)
