"""A length floor-divided by a count and then used to slice, with nothing done about the remainder."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress

from bot.analysis.codebase import Unreadable
from bot.model import Kind
from bot.probe.names import is_test_code
from bot.rules.divisions import Division, divisions_by_count, splits_data
from bot.rules.evidence import StaticEvidence
from bot.rules.flow.program import Program
from bot.rules.flow.terms import FunctionRef, Op, Term, exclusive
from bot.rules.flow.trace import Trace
from bot.rules.guards import checks, is_guarded
from bot.rules.slicing import Cut, carries, cuts_by, leaves_a_rest
from bot.rules.vocabulary import is_count_name

_MAX_DIVISIONS = 50
_MAX_CUTS = 12


def dropped_remainder(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for division, cut in _losses(trace, counts):
        if _is_in_a_test(division) or _belongs_to_a_callee(program, trace, division, cut, counts):
            continue
        if _is_guarded_by_callers(program, trace, division, counts):
            continue
        message = (
            f"A length is rounded down to a multiple of {_spoken(division)} and the result is used to slice, "
            "so the remainder is dropped without an error. Pad the input, give the remainder to a rank, or "
            "refuse a length that does not divide."
        )
        sibling = _sibling(program, trace, division, cut)
        yield StaticEvidence(Kind.DROPPED_TOKENS, division.term.site.location, message, sibling=sibling)


def _is_in_a_test(division: Division) -> bool:
    """A test that cuts up its own data has chosen the length, and loses nothing of a user's."""
    inner = division.term.site.stack[-1:]
    return any(is_test_code(each.path) and each.name.startswith("test") for each in inner)


def _losses(trace: Trace, counts: Sequence[int]) -> Iterator[tuple[Division, Cut]]:
    for division in [*filter(splits_data, divisions_by_count(trace))][:_MAX_DIVISIONS]:
        cuts = list(cuts_by(trace, division.term))
        for cut in cuts[:_MAX_CUTS]:
            loses = (
                leaves_a_rest(cut, division.term)
                if division.term.name == "//"
                else _trims(trace, cut, division)
            )
            if loses and not is_guarded(trace, division, cuts, cut, counts):
                yield division, cut
                break


def _trims(trace: Trace, cut: Cut, division: Division) -> bool:
    """`x[: length - length % n]` or `x[: -(length % n)]`, with no other use of what is cut off."""
    remainder = division.term
    if division.length.is_operator("neg"):
        return False
    uses = [term for term in trace.terms if any(part.site is remainder.site for part in term.parts)]
    trims = [
        u
        for u in uses
        if u.is_operator("neg") or (u.is_operator("-") and u.args[0].key == division.length.key)
    ]
    tests = [u for u in uses if u.op is Op.TEST or u.is_operator("not", "!=", "==", ">")]
    return len(trims) + len(tests) == len(uses) and any(
        carries(part, trim) for trim in trims for part in cut.inputs
    )


def _belongs_to_a_callee(
    program: Program, trace: Trace, division: Division, cut: Cut, counts: Sequence[int]
) -> bool:
    """Whether a function that is called here shows the same loss when it is read alone."""
    shared = [f for f in division.term.site.stack if f in cut.term.site.stack and f != trace.function]
    return any(_loses_at(program, function, division, counts) for function in shared)


def _is_guarded_by_callers(program: Program, trace: Trace, division: Division, counts: Sequence[int]) -> bool:
    """Whether the project calls this function, and only ever with a length that divides."""
    if trace.function is None:
        return False
    callers = [
        caller for caller in program.callers(trace.function) if _reaches(caller, trace.function, division)
    ]
    return bool(callers) and not any(_has_loss(caller, division, counts) for caller in callers)


def _reaches(trace: Trace, function: FunctionRef, division: Division) -> bool:
    """Whether the trace goes through the function and on to the division, and is not cut short there."""
    divides = any(term.is_operator("//", "%") and _is_at(term, division) for term in trace.terms)
    return divides and any(term.value == function for term in trace.terms) and trace.is_complete


def _loses_at(program: Program, function: FunctionRef, division: Division, counts: Sequence[int]) -> bool:
    with suppress(Unreadable):
        if function in program.functions(function.path):
            return _has_loss(program.trace(function.path, function), division, counts)
    return False


def _has_loss(trace: Trace, division: Division, counts: Sequence[int]) -> bool:
    return any(_is_at(other.term, division) for other, _ in _losses(trace, counts))


def _is_at(term: Term, division: Division) -> bool:
    return term.site[:2] == division.term.site[:2]


def _sibling(program: Program, trace: Trace, division: Division, cut: Cut) -> str:
    for check in checks(trace, division):
        if exclusive(check.site, division.term.site) or exclusive(check.site, cut.term.site):
            helper = check.site.stack[-1:] != division.term.site.stack[-1:] and check.site.stack
            where = f" in `{helper[-1].name}`" if helper else ""
            return f"A sibling branch has the guard{where} ({_line(check, division)}); this branch does not."
    if trace.function is None:
        return ""
    functions = program.functions(trace.path)
    for function, owner in functions.items():
        is_sibling = function != trace.function and owner == functions[trace.function]
        if is_sibling and any(isinstance(node, ast.Raise | ast.Assert) for node in ast.walk(function.node)):
            with suppress(Unreadable):
                other = program.trace(trace.path, function)
                if not _reaches(other, trace.function, division) and (
                    found := _guard_of_twin(other, division)
                ):
                    return f"Its sibling `{function.name}` has the guard ({_line(found, division)})."
    return ""


def _guard_of_twin(trace: Trace, division: Division) -> Term | None:
    """The check in a function that slices by the same divisor."""
    for other in divisions_by_count(trace):
        twin = other.term.name == "//" and other.divisor.key == division.divisor.key
        if twin and any(cuts_by(trace, other.term)):
            return next(iter(checks(trace, other)), None)
    return None


def _line(check: Term, division: Division) -> str:
    same_file = check.site.path == division.term.site.path
    return f"line {check.site.line}" if same_file else str(check.site.location)


def _spoken(division: Division) -> str:
    labels = division.divisor.labels or [
        n for count in division.counts for n in count.labels if is_count_name(n)
    ]
    return f"`{labels[-1]}`" if labels else "the count"
