"""Tells a fault of the project from a test that holds only on its own topology, where we chose another.

When in doubt it is the test's: such a failure is still reported if the base commit passes there.
"""

import ast
import re
from collections.abc import Sequence

from bot.analysis.codebase import Codebase
from bot.analysis.hosts import speaks_of_hosts
from bot.analysis.syntax import last_name, mentions, nodes_of, statements_around
from bot.diagnose.fixed_sizes import (
    assertion_at,
    expects_a_literal,
    has_literal_mesh,
    indexes_an_argument_by_rank,
    is_a_bound,
    is_for_size,
    leaves_a_rest,
    sources_of,
    with_constants,
)
from bot.model import Location, Status
from bot.probe.names import counts_devices, is_test_code
from bot.probe.protocol import LIFTED
from bot.probe.ranks.resizing import is_size
from bot.rules.frameworks import COUNT_QUERIES, DEVICE_LISTINGS
from bot.run.failure import Failure, FailureKind
from bot.run.results import RunResult
from bot.selection.entries import Variation

# More ranks add their terms in another order, which a tolerance that was set for fewer may not allow.
ROUNDING = 1e-2
_DIFFERENCE = re.compile(r"(?:absolute difference[\w ]*|Absolute difference): (\d+\.?\d*(?:e[-+]\d+)?)")
# All ranks of a lifted test write the same files at once.
_OF_FILES = re.compile(r"\[Errno|EOFError|Unpickling|JSONDecode|PytorchStream")
_OF_A_SLICE = {"len", "size", "shape", "numel", "nelement", "to_local"}
_OF_A_LAYOUT = {
    *_OF_A_SLICE,
    "sharding",
    "axis_sizes",
    "devices",
    "addressable_shards",
    "is_fully_replicated",
}


def is_projects_fault(
    result: RunResult,
    variation: Variation | None,
    head: Codebase,
    is_sliced: bool,
    wants_hosts: bool,
    passes_on: int = 0,
    case_passes: bool = False,
) -> bool:
    """A script has no variation. `is_sliced`: each rank holds a part of the weights that one rank holds.

    `passes_on`: a smaller number of ranks that we chose too, and with which it passes. `case_passes`: its
    function passes at this very size with other parameters.
    """
    failure = result.failure
    if not failure or result.status is not Status.FAILED or not failure.frames:
        return bool(failure and not variation and failure.type != "SystemExit")
    last, is_raised = failure.frames[-1], failure.kind is FailureKind.RAISED
    if not variation:
        return not (is_raised and is_refusal(head, last))
    testers = _testers(failure, head)
    if result.is_by_chance and not failure.is_of_ranks:
        return False
    if failure.indivisible or uses_mocks(testers):
        return False
    files = (head.tree_or_empty(at.path) for at in failure.frames if is_test_code(at.path))
    adds_ranks = variation.resized_from or variation.launch in LIFTED
    if adds_ranks and any(map(has_literal_mesh, files)):
        return False
    if is_test_code(last.path):
        is_assertion = is_raised and failure.type == "AssertionError"
        size = max(result.ranks, default=1)
        return is_assertion and _is_wrong(failure, variation, head, is_sliced, size, passes_on, case_passes)
    if result.is_size_overruled:
        return False
    if is_raised and (is_refusal(head, last) or _OF_FILES.search(failure.summary)):
        return False
    if variation.resized_from:
        if failure.type in ("IndexError", "KeyError") and indexes_an_argument_by_rank(last, head):
            # The test has given it an entry for each of its own ranks.
            return False
        return not is_for_size((node for each in testers for node in ast.walk(each)), variation.resized_from)
    if variation.launch == "processes" and is_raised:
        # A test that takes all devices hands the project arrays and counts that are for one host.
        takes_all = not mentions(testers).isdisjoint((*COUNT_QUERIES, *DEVICE_LISTINGS, "make_mesh", "mesh"))
        is_meant = wants_hosts or speaks_of_hosts(head.read_or_empty(last.path))
        return is_meant and not takes_all and not _reads_other_hosts(failure)
    return True


def is_wrong_value(result: RunResult) -> bool:
    """Whether an assertion fails by more than rounding, and not by chance."""
    failure = result.failure
    return bool(
        failure and failure.type == "AssertionError" and not (result.is_by_chance or _is_rounding(failure))
    )


def may_need_one_host(failure: Failure, head: Codebase) -> bool:
    """Whether code for several hosts has read an array that lies on others. The test may have made it so."""
    if not failure.frames or is_test_code(path := failure.frames[-1].path):
        return False
    return _reads_other_hosts(failure) and speaks_of_hosts(head.read_or_empty(path))


def _reads_other_hosts(failure: Failure) -> bool:
    return "addressable" in failure.message


def is_refused(result: RunResult, head: Codebase) -> bool:
    """Whether the framework or the project says that the test's sizes do not fit, or it did not end."""
    failure = result.failure
    if not failure or result.status is not Status.FAILED or not failure.frames or failure.indivisible:
        return True
    return not is_test_code(failure.frames[-1].path) and is_refusal(head, failure.frames[-1])


def holds_on_any_mesh(result: RunResult, head: Codebase) -> bool:
    """Whether a failure on a mesh that we widened is the project's, or that of an assertion about values."""
    assert result.failure
    failure, last = result.failure, result.failure.frames[-1]
    testers = _testers(failure, head)
    # The test may tell the project the size too, or work something out from the number of devices.
    if any(is_size(name) or name in COUNT_QUERIES for name in _names_in(testers)):
        return False
    if not is_test_code(last.path):
        return True
    checked = statements_around(head.tree_or_empty(last.path), last.line)[-1:]
    is_about_layout = re.search("shape|Size", failure.message) or mentions(checked) & _OF_A_LAYOUT
    return failure.type == "AssertionError" and not is_about_layout and not _is_rounding(failure)


def compares_values(place: Location, head: Codebase) -> bool:
    """Whether a test's assertion there says nothing of sizes, and has not been worked out for one count."""
    checked, function = assertion_at(place, head), head.function_at(place)
    if not checked or not function or expects_a_literal(checked, function) or is_a_bound(checked):
        return False
    return not any(
        each in _OF_A_LAYOUT or counts_devices(each) or each in COUNT_QUERIES for each in mentions([checked])
    )


def _testers(failure: Failure, head: Codebase) -> list[ast.AST]:
    """Gives the functions of test code that its traceback passes through."""
    return [each for at in failure.frames if is_test_code(at.path) and (each := head.function_at(at))]


def uses_mocks(testers: Sequence[ast.AST]) -> bool:
    """A model has its `patch_size` and `dispatch`, so such a name counts only in `with` or a decorator."""
    around: list[ast.AST] = [each for node in testers for each in nodes_of(ast.withitem, node)]
    around += [each for node in testers for each in getattr(node, "decorator_list", ())]
    return any(re.search("(?i)mock|monkeypatch|^patch$", each) for each in mentions(testers)) or any(
        re.search("(?i)(?<![a-z])patch", each) for each in mentions(around)
    )


def _names_in(functions: Sequence[ast.AST]) -> set[str]:
    return mentions(functions) | {
        each.arg or "" for node in functions for each in nodes_of(ast.keyword, node)
    }


def _is_rounding(failure: Failure) -> bool:
    return bool((difference := _DIFFERENCE.search(failure.message)) and float(difference[1]) < ROUNDING)


def is_refusal(head: Codebase, place: Location) -> bool:
    around = statements_around(head.tree_or_empty(place.path), place.line)
    return any(isinstance(each, ast.Raise | ast.Assert) for each in around[-1:])


def _is_wrong(
    failure: Failure,
    variation: Variation,
    head: Codebase,
    is_sliced: bool,
    size: int,
    passes_on: int,
    case_passes: bool,
) -> bool:
    """Whether a test's failed assertion holds at every size."""
    if _is_rounding(failure):
        return False
    place = failure.frames[-1]
    tree, function = head.tree_or_empty(place.path), head.function_at(place)
    if not function or not (checked := assertion_at(place, head)):
        return False
    scope = with_constants(function, tree)
    sources = list(sources_of(checked, scope))
    is_uneven = any(leaves_a_rest(each, scope, size) for each in sources)
    is_about_sizes = re.search("shape|Size", failure.message) or mentions([checked]) & _OF_A_SLICE
    if not variation.resized_from:
        # Ranks that hold slices must give one rank's result. Copies that are gathered or summed may grow,
        # but then an equality fails on two ranks already.
        is_for_any = passes_on > 1 and not (
            is_uneven or is_a_bound(checked) or is_for_size(sources, passes_on)
        )
        return (is_sliced or is_for_any) and not is_about_sizes
    if expects_a_literal(checked, function) or is_uneven:
        return False
    given = (each for each in nodes_of(ast.keyword, function) if counts_devices(each.arg or ""))
    counts = {last_name(each.value) for each in given} - {""}
    branches = [each for each in statements_around(tree, place.line) if isinstance(each, ast.If)]
    follows_the_count = any(last_name(each) in counts or counts_devices(last_name(each)) for each in sources)
    # The other case says nothing if it may have skipped the assertion, or has other sizes or expectations.
    parameters = {each.arg for each in nodes_of(ast.arg, function)} - {"self"}
    is_of_its_case = branches or is_about_sizes or is_a_bound(checked) or parameters & mentions([checked])
    is_shown = case_passes and not is_of_its_case
    forks = (each for each in branches if each.orelse)
    return (follows_the_count or is_shown) and not is_for_size([*sources, *forks], variation.resized_from)
