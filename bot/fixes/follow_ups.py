"""Follows an edit that moves a failure on. It has found a cause, though not all that must change."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bot.analysis.syntax import def_around
from bot.fixes.context import EditContext
from bot.fixes.edit import Edit
from bot.fixes.edits import candidates
from bot.model import Location
from bot.probe.protocol import Indivisible
from bot.probe.size_errors import numbers
from bot.run.failure import Failure

MAX_STEPS = 6
MAX_FOLLOW_UPS = 2


def with_failure(context: EditContext, failure: Failure) -> EditContext:
    """Tells the kinds of edit what a failure shows. A project may refuse a mesh in words of its own."""
    sizes, said = failure.indivisible or Indivisible(), failure.summary
    is_read = bool(sizes.ways or sizes.account)
    quoted = None if is_read else re.search(r"\bshape [(\[]([\d, ]+)[)\]]", said)
    return replace(
        context,
        size=sizes.size,
        axis=sizes.axis,
        error=failure.name,
        message=said,
        about_mesh=sizes.about_mesh or (not is_read and bool(re.search("mesh|WORLD_SIZE", said))),
        shape=numbers(quoted[1]) if quoted else sizes.shape if min(sizes.shape, default=0) > 0 else (),
        by_global_rank=bool(failure.wrong_device and failure.wrong_device.how == "global-rank"),
    )


def context_after(context: EditContext, edit: Edit, failure: Failure) -> EditContext:
    """Describes the failure with the edit, at the lines of the files without it."""
    source = context.code.project.source
    trail = tuple(
        Location(at.path, source(at.path).original_line(edit.splices, at.line)) for at in failure.frames
    )
    return replace(with_failure(context, failure), kind=failure.finding_kind, trail=trail)


def got_further(before: EditContext, after: EditContext) -> bool:
    """Whether the test now fails later, by the first frame in which the tracebacks differ."""
    for old, new in zip(before.trail, after.trail, strict=False):
        if old != new:
            tree = before.code.project.source(old.path).tree
            same = old.path == new.path and def_around(tree, old.line) is def_around(tree, new.line)
            return same and new.line > old.line
    # The call has returned, and the assertion around it has failed.
    return 0 < len(after.trail) < len(before.trail) and after.error == "AssertionError"


def follow_ups(before: EditContext, edit: Edit, after: EditContext) -> Iterator[Edit]:
    """Yields the edit joined with the likeliest ones for the next size that does not divide."""
    # One that has only multiplied the size has not mended it.
    is_another = after.trail == before.trail and after.size and before.size and after.size % before.size
    if after.kind is not before.kind or not (is_another or got_further(before, after)):
        return
    more = (each for each in candidates(after) if not each.overlaps(edit))
    for other in [each for each in more if not each.splices <= edit.splices][:MAX_FOLLOW_UPS]:
        if len(steps := tuple(dict.fromkeys(edit.steps + other.steps))) <= MAX_STEPS:
            yield replace(edit, steps=steps)
