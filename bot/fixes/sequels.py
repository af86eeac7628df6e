"""An edit that moves a failure on has found a cause, though not all that must change."""

from collections.abc import Iterator
from dataclasses import replace

from bot.analysis.spans import def_around
from bot.diagnose.failures import kind_of
from bot.diagnose.indivisible import read_failure
from bot.fixes.context import EditContext
from bot.fixes.edit import Edit
from bot.fixes.edits import candidates
from bot.fixes.facts import facts
from bot.model import Location
from bot.run.results import Failure

MAX_STEPS = 6
MAX_SEQUELS = 2


def aftermath(context: EditContext, edit: Edit, failure: Failure, count: int) -> EditContext:
    """The failure with the edit, at the lines of the files without it."""
    source, reading = context.code.project.source, read_failure(failure, count)
    return replace(
        context,
        kind=kind_of(failure, count),
        size=reading.size if reading else None,
        error=failure.type,
        **facts(reading.text if reading else ""),
        trail=tuple(
            Location(path=at.path, line=source(at.path).original_line(edit.splices, at.line))
            for at in failure.frames
        ),
    )


def got_further(before: EditContext, after: EditContext) -> bool:
    """Going by the first frame in which the tracebacks differ."""
    for old, new in zip(before.trail, after.trail, strict=False):
        if old != new:
            tree = before.code.project.source(old.path).tree
            same = old.path == new.path and def_around(tree, old.line) is def_around(tree, new.line)
            return same and new.line > old.line
    # The call has returned, and the assertion around it has failed.
    return 0 < len(after.trail) < len(before.trail) and after.error == "AssertionError"


def sequels(before: EditContext, edit: Edit, after: EditContext) -> Iterator[Edit]:
    """The edit together with the likeliest for the next size that does not divide."""
    # One that has only multiplied the size has not mended it.
    is_another = after.trail == before.trail and after.size and before.size and after.size % before.size
    if after.kind is not before.kind or not (is_another or got_further(before, after)):
        return
    more = (each for each in candidates(after) if not each.overlaps(edit))
    for other in [each for each in more if not each.splices <= edit.splices][:MAX_SEQUELS]:
        if len(steps := tuple(dict.fromkeys(edit.steps + other.steps))) <= MAX_STEPS:
            yield replace(edit, steps=steps)
