"""Rule: a length is floor-divided by a count and then used to slice, and nothing handles the remainder."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress

from bot.analysis.codebase import Unreadable
from bot.model import Kind
from bot.probe.names import is_test_code
from bot.rules.divisions import Division, divisions_by_count, splits_data
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Program, Trace
from bot.rules.flow.terms import FunctionRef, Op, Term, exclusive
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
            f"A length is rounded down to a multiple of {_label(division)} and the result is used to slice, "
            "so the remainder is dropped without an error. Pad the input, give the remainder to a rank, or "
            "refuse a length that does not divide."
        )
        sibling = _sibling_note(program, trace, division, cut)
        yield StaticEvidence(Kind.DROPPED_TOKENS, division.term.location, message, sibling=sibling)


def _is_in_a_test(division: Division) -> bool:
    """Whether a test divides its own data. It chose that length, so no user's data is lost."""
    inner = division.term.site.stack[-1:]
    return any(is_test_code(each.path) and each.name.startswith("test") for each in inner)


def _losses(trace: Trace, counts: Sequence[int]) -> Iterator[tuple[Division, Cut]]:
    for division in [*filter(splits_data, divisions_by_count(trace))][:_MAX_DIVISIONS]:
        cuts = list(cuts_by(trace, division.term))
        for cut in cuts[:_MAX_CUTS]:
            is_quotient = division.term.name == "//"
            loses = leaves_a_rest(cut, division.term) if is_quotient else _trims(trace, cut, division)
            if loses and not is_guarded(trace, division, cuts, cut, counts):
                yield division, cut
                break


def _trims(trace: Trace, cut: Cut, division: Division) -> bool:
    """Whether the cut is `x[: length - length % n]` or `x[: -(length % n)]`, with the remainder unused."""
    remainder = division.term
    if division.length.is_operator("neg"):
        return False
    uses = [term for term in trace.terms if any(part.site is remainder.site for part in term.parts)]
    length = division.length.key
    trims = [u for u in uses if u.is_operator("neg") or (u.is_operator("-") and u.args[0].key == length)]
    tests = [u for u in uses if u.op is Op.TEST or u.is_operator("not", "!=", "==", ">")]
    is_cut = any(carries(part, trim) for trim in trims for part in cut.inputs)
    return is_cut and len(trims) + len(tests) == len(uses)


def _belongs_to_a_callee(
    program: Program, trace: Trace, division: Division, cut: Cut, counts: Sequence[int]
) -> bool:
    """Whether a called function shows the same loss when traced alone. It is reported there."""
    shared = [f for f in division.term.site.stack if f in cut.term.site.stack and f != trace.function]
    return any(_loses_at(program, function, division, counts) for function in shared)


def _is_guarded_by_callers(program: Program, trace: Trace, division: Division, counts: Sequence[int]) -> bool:
    if trace.function is None:
        return False
    callers = [each for each in program.callers(trace.function) if _reaches(each, trace.function, division)]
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


def _sibling_note(program: Program, trace: Trace, division: Division, cut: Cut) -> str:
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
                found = not _reaches(other, trace.function, division) and _sibling_guard(other, division)
                if found:
                    return f"Its sibling `{function.name}` has the guard ({_line(found, division)})."
    return ""


def _sibling_guard(trace: Trace, division: Division) -> Term | None:
    for other in divisions_by_count(trace):
        is_alike = other.term.name == "//" and other.divisor.key == division.divisor.key
        if is_alike and any(cuts_by(trace, other.term)):
            return next(iter(checks(trace, other)), None)
    return None


def _line(check: Term, division: Division) -> str:
    same_file = check.site.path == division.term.site.path
    return f"line {check.site.line}" if same_file else str(check.location)


def _label(division: Division) -> str:
    counts = [label for count in division.counts for label in count.labels if is_count_name(label)]
    labels = division.divisor.labels or counts
    return f"`{labels[-1]}`" if labels else "the count"
