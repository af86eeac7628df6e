"""Wraps and replaces the functions of libraries."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Advice = Callable[..., Any]
_OF_CACHES = ("cache_clear", "cache_info")


def around(owner: Any, *names: str) -> Callable[[Advice], Advice]:
    """Has the decorated function called in the place of each named one, with the original and its arguments.

    A name that this version lacks is skipped: no project can call it. Private names go through `Symbol`.
    """

    def wrap(advice: Advice, original: Any) -> Advice:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return advice(original, *args, **kwargs)

        # `wraps` leaves these out, and a framework may clear the cache of what it takes for its own function.
        vars(wrapper).update(
            {name: getattr(original, name) for name in _OF_CACHES if hasattr(original, name)}
        )
        return wrapper

    def decorate(advice: Advice) -> Advice:
        for name in names:
            if original := getattr(owner, name, None):
                setattr(owner, name, wrap(advice, original))
        return advice

    return decorate


def amending(owner: Any, name: str) -> Callable[[Callable[[dict[str, Any]], object]], None]:
    """Lets the decorated function change a call's arguments, which it gets by name."""

    def decorate(amend: Callable[[dict[str, Any]], object]) -> None:
        @around(owner, name)
        def amended(original: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                call = inspect.signature(original).bind(*args, **kwargs)
            except TypeError:
                return original(*args, **kwargs)
            amend(call.arguments)
            return original(*call.args, **call.kwargs)

    return decorate


def replace(owner: Any, **replacements: Any) -> None:
    """Replaces the names that the owner has. Each gets its own object, which dynamo requires."""
    for name, value in replacements.items():
        if not isinstance(value, type):
            around(owner, name)(functools.partial(_instead, value))
        elif hasattr(owner, name):
            setattr(owner, name, type(name, (value,), {}))


def _instead(replacement: Callable[..., Any], original: object, /, *args: Any, **kwargs: Any) -> Any:
    return replacement(*args, **kwargs)
