"""The kinds of edit, one a file. Each is a pure function from a fault to the edits that may mend it."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from bot.fixes.context import EditContext
from bot.fixes.edit import Edit
from bot.fixes.edits import (
    average,
    bind_device,
    config_file,
    drop_override,
    guard,
    hoist,
    local_rank,
    mesh_shape,
    neighbour,
    pad,
    round_up,
    scale_size,
    setting,
    world_size,
)

Maker = Callable[[EditContext], Iterable[Edit]]
# These change a size, and leave the code that splits it alone.
OF_SIZES: list[Maker] = [drop_override.edits, scale_size.edits, setting.edits, config_file.edits]
KINDS: list[Maker] = [
    mesh_shape.edits,
    guard.edits,
    round_up.edits,
    pad.edits,
    bind_device.edits,
    local_rank.edits,
    world_size.edits,
    neighbour.edits,
    average.edits,
    hoist.edits,
]


def candidates(context: EditContext) -> list[Edit]:
    """The likeliest and smallest first."""
    found: list[Edit] = []
    for kind in KINDS if context.takes_any_size else [*OF_SIZES, *KINDS]:
        # An expression may be nested too deeply to be written out.
        with suppress(RecursionError):
            found += kind(context)
    if context.takes_any_size:
        found = [edit for edit in found if not any(context.in_test(place.path) for place in edit.places)]
    distinct: dict[object, Edit] = {}
    for edit in sorted(found, key=lambda edit: edit.cost):
        distinct.setdefault(edit.splices, edit)
    return list(distinct.values())
