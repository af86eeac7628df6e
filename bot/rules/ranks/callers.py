"""Whether a device may be current before a function starts."""

from collections.abc import Iterator
from contextlib import suppress

from bot.analysis.codebase import Unreadable
from bot.analysis.modules import module_name
from bot.rules.flow.program import Program
from bot.rules.flow.terms import Function, Term, exclusive
from bot.rules.flow.trace import Trace
from bot.rules.ranks.binding import binds, enters_device, may_bind

_MAX_FUNCTIONS = 40


def is_bound_beforehand(program: Program, function: Function) -> bool:
    """By its module, by another method of its class, or by a caller. Yes, if one of them cannot be read."""
    with suppress(Unreadable):
        return any(_binds_before(program, trace, function) for trace in _around(program, function))
    return True


def _binds_before(program: Program, trace: Trace, function: Function) -> bool:
    def could(term: Term) -> bool:
        return binds(term) or may_bind(program, trace, term, devices=set())

    call = next((term for term in trace.terms if term.value == function), None)
    if call is None:
        return any(could(term) or enters_device(term) for term in trace.terms)
    before = trace.terms[: trace.terms.index(call)]
    return any(map(enters_device, call.site.within)) or any(
        could(term) and not exclusive(term.site, call.site) for term in before
    )


def _around(program: Program, function: Function) -> Iterator[Trace]:
    yield program.trace(function.path, None)
    functions = program.functions(function.path)
    methods = (other for other, owner in functions.items() if owner and owner == functions[function])
    queue = list(dict.fromkeys([function, *methods]))
    for found in queue:
        if found != function:
            yield program.trace(found.path, found)
        for path, name in _calling_files(program, found) if len(queue) < _MAX_FUNCTIONS else ():
            queue += (caller for caller in program.calling(path, name) if caller not in queue)
            if path != found.path:
                yield program.trace(path, None)


def _calling_files(program: Program, function: Function) -> Iterator[tuple[str, str]]:
    """The files that may call it, each with the name that a call spells."""
    owner = program.functions(function.path)[function]
    name = owner.node.name if owner and function.name == "__init__" else function.name
    yield function.path, name
    for path in program.mentioning(name, module_name(function.path))[:_MAX_FUNCTIONS]:
        with suppress(Unreadable):
            if path != function.path and function.path in program.imported_by(path):
                yield path, name
