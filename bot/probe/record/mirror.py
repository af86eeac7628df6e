"""Makes a wrapper with the very parameters of its function, for code that inspects `__code__`."""

import functools
from collections.abc import Callable
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import FunctionType
from typing import Any

Handler = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def mirror(function: FunctionType, handler: Handler) -> FunctionType:
    """The wrapper hands `handler` its arguments, defaults included, by position wherever they can be."""
    code = function.__code__
    named = code.co_argcount + code.co_kwonlyargcount
    starred = bool(code.co_flags & CO_VARARGS), bool(code.co_flags & CO_VARKEYWORDS)
    keywords = code.co_varnames[code.co_argcount : named]
    made = _maker(code.co_posonlyargcount, code.co_argcount, keywords, *starred)(handler)
    made.__code__ = made.__code__.replace(co_varnames=code.co_varnames[: named + sum(starred)])
    made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    functools.update_wrapper(made, function)
    return made


@functools.cache
def _maker(
    only_positional: int, positional: int, keywords: tuple[str, ...], has_args: bool, has_kwargs: bool
) -> Callable[[Handler], FunctionType]:
    """Compiles a wrapper once for each layout of parameters. Their names are put in afterwards."""
    args = [f"a{n}" for n in range(positional)] + ["*args"] * has_args
    rest = ["**kwargs"] * has_kwargs
    parameters = args + ["*"] * (bool(keywords) and not has_args) + [f"k{n}" for n in range(len(keywords))]
    if only_positional:
        parameters.insert(only_positional, "/")
    entries = [f"{name!r}: k{n}" for n, name in enumerate(keywords)] + rest
    passed = f"({''.join(f'{arg}, ' for arg in args)}), {{{', '.join(entries)}}}"
    source = f"lambda _ranksweep: lambda {', '.join(parameters + rest)}: _ranksweep({passed})"
    maker: Callable[[Handler], FunctionType] = eval(compile(source, __file__, "eval"))
    return maker
