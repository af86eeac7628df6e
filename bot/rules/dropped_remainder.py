"""Rule: a length is floor-divided by a count and then used to slice, and nothing handles the remainder."""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from bot.analysis.codebase import Codebase
from bot.analysis.syntax import mentions
from bot.model import Kind
from bot.probe.names import is_test_code
from bot.rules.divisions import Division, divisions_by_count, splits_data
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Program, Trace
from bot.rules.flow.terms import FunctionRef, Op, Term, exclusive, walk
from bot.rules.guards import checks, is_guarded
from bot.rules.slicing import Cut, carries, cuts_by, leaves_a_rest, steps_over_all
from bot.rules.vocabulary import is_count_name

_MAX_DIVISIONS = 50
# A sibling's guard only adds a sentence, so a file of many findings does not trace them all for each.
_MAX_SIBLINGS = 30
_MAX_CUTS = 12


def dropped_remainder(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for division, cut in _losses(trace, counts):
        if _is_in_a_test(program, division) or _belongs_to_a_callee(program, division, cut, counts):
            continue
        if _undoes_a_gather(program, division) or _is_guarded_by_callers(program, division, counts):
            continue
        message = (
            f"A length is rounded down to a multiple of {_label(division)} and the result is used to slice, "
            "so the remainder is dropped without an error. Pad the input, give the remainder to a rank, or "
            "refuse a length that does not divide."
        )
        sibling = _sibling_branch(division, cut) or _sibling_function(program, division)
        yield StaticEvidence(Kind.DROPPED_TOKENS, division.term.location, message, sibling=sibling)


def _is_in_a_test(program: Program, division: Division) -> bool:
    """Whether a test or its helper divides its own data. It chose that length, so no user's data is lost."""
    stack = division.term.site.stack
    if not stack or not is_test_code(stack[-1].path):
        return False
    if stack[-1].name.startswith("test") or not any(part.op is Op.UNKNOWN for part in walk(division.length)):
        return True
    # A script such as `test_net.py` has the name of a test file, but no test calls its functions.
    files = filter(is_test_code, program.mentioning(stack[0].name)) if is_test_code(stack[0].path) else ()
    is_for_tests = any(name.startswith("test") for path in files for name in program.defs(path))
    return is_for_tests and not any(_reaches(each, division) for each in program.callers(stack[0]))


def _undoes_a_gather(program: Program, division: Division) -> bool:
    """Whether it is in the backward pass of a gather, whose gradient has the length of what was gathered."""
    for path, node in division.term.site.stack:
        name = getattr(node, "name", "")
        if (twin := name.replace("backward", "forward").replace("bwd", "fwd")) != name:
            twins = program.defs(path).get(twin, ())
            nearest = sorted(
                twins, key=lambda each: (each.lineno > node.lineno, abs(each.lineno - node.lineno))
            )[:1]
            if any(re.search("gather|all_?(to_?|2)all", each, re.IGNORECASE) for each in mentions(nearest)):
                return True
    return False


def _losses(trace: Trace, counts: Sequence[int]) -> Iterator[tuple[Division, Cut]]:
    for division in [*filter(splits_data, divisions_by_count(trace))][:_MAX_DIVISIONS]:
        # No run takes a path whose conditions contradict each other.
        if exclusive(division.term.site, division.term.site):
            continue
        cuts = list(cuts_by(trace, division.term))
        for cut in cuts[:_MAX_CUTS]:
            is_quotient = division.term.name == "//"
            loses = leaves_a_rest(cut, division.term) if is_quotient else _trims(cut, division)
            if loses and not is_guarded(division, cuts, cut, counts):
                yield division, cut
                break


def _trims(cut: Cut, division: Division) -> bool:
    """Whether the cut is `x[: length - length % n]` or `x[: -(length % n)]`, with the remainder unused."""
    remainder = division.term
    if division.length.is_operator("neg"):
        return False
    uses = [term for term in division.trace.terms if any(part.site is remainder.site for part in term.parts)]
    length = division.length.key
    trims = [u for u in uses if u.is_operator("neg") or (u.is_operator("-") and u.args[0].key == length)]
    tests = [u for u in uses if u.op is Op.TEST or u.is_operator("not", "!=", "==", ">")]
    is_cut = any(carries(part, trim) for trim in trims for part in cut.inputs)
    is_step = any(
        steps_over_all(part, trim) and carries(part.args[2], trim) for trim in trims for part in cut.inputs
    )
    return is_cut and not is_step and len(trims) + len(tests) == len(uses)


def _belongs_to_a_callee(program: Program, division: Division, cut: Cut, counts: Sequence[int]) -> bool:
    """Whether a called function shows the same loss when traced alone. It is reported there."""
    shared = {*division.term.site.stack} & {*cut.term.site.stack}
    callees = (f for f in shared if f != division.trace.function and f in program.functions(f.path))
    return any(_has_loss(trace, division, counts) for trace in program.traces(callees))


def _is_guarded_by_callers(program: Program, division: Division, counts: Sequence[int]) -> bool:
    callers = [each for each in program.callers(division.trace.function) if _reaches(each, division)]
    return bool(callers) and not any(_has_loss(caller, division, counts) for caller in callers)


def _reaches(trace: Trace, division: Division) -> bool:
    """Whether another trace goes through the division's function and on to it, and is not cut short."""
    divides = any(term.is_operator("//", "%") and _is_at(term, division) for term in trace.terms)
    calls = any(term.value == division.trace.function for term in trace.terms)
    return divides and calls and trace.is_complete


def _has_loss(trace: Trace, division: Division, counts: Sequence[int]) -> bool:
    return any(_is_at(other.term, division) for other, _ in _losses(trace, counts))


def _is_at(term: Term, division: Division) -> bool:
    return term.site[:2] == division.term.site[:2]


def _sibling_branch(division: Division, cut: Cut) -> str:
    for check in checks(division):
        if exclusive(check.site, division.term.site) or exclusive(check.site, cut.term.site):
            helper = check.site.stack[-1:] != division.term.site.stack[-1:] and check.site.stack
            where = f" in `{helper[-1].name}`" if helper else ""
            return f"A sibling branch has the guard{where} ({_line(check, division)}); this branch does not."
    return ""


def _sibling_function(program: Program, division: Division) -> str:
    if (own := division.trace.function) is None:
        return ""
    owners = program.functions(own.path)
    raising = program.codebase.shared(_raising_functions, own.path)
    siblings = (other for other in raising if other != own and owners[other] == owners[own])
    for trace in program.traces(islice(siblings, _MAX_SIBLINGS)):
        if trace.function and not _reaches(trace, division) and (guard := _guard_in(trace, division)):
            return f"Its sibling `{trace.function.name}` has the guard ({_line(guard, division)})."
    return ""


def _raising_functions(codebase: Codebase, path: str) -> list[FunctionRef]:
    functions = codebase.shared(Program).functions(path)
    return [f for f in functions if any(isinstance(n, ast.Raise | ast.Assert) for n in ast.walk(f.node))]


def _guard_in(trace: Trace, division: Division) -> Term | None:
    for other in divisions_by_count(trace):
        is_alike = other.term.name == "//" and other.divisor.key == division.divisor.key
        if is_alike and any(cuts_by(trace, other.term)):
            return next(iter(checks(other)), None)
    return None


def _line(check: Term, division: Division) -> str:
    same_file = check.site.path == division.term.site.path
    return f"line {check.site.line}" if same_file else str(check.location)


def _label(division: Division) -> str:
    counts = [label for count in division.counts for label in count.labels if is_count_name(label)]
    labels = division.divisor.labels or counts
    return f"`{labels[-1]}`" if labels else "the count"
