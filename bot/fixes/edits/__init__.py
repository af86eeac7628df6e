"""The kinds of edit, one a file. Each has a pure function from a finding to the edits that may fix it."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Protocol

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


class EditKind(Protocol):
    def edits(self, context: EditContext) -> Iterable[Edit]: ...


# These change a size, and leave the code that splits it alone.
OF_SIZES: list[EditKind] = [drop_override, scale_size, setting, config_file]
# These change how ranks communicate. Each edit costs a run, and most failures have none of their causes.
OF_RANKS: list[EditKind] = [world_size, neighbour, average, hoist]
_MAX_OF_RANKS = 4
KINDS: list[EditKind] = [mesh_shape, guard, round_up, pad, bind_device, local_rank, *OF_RANKS]


def candidates(context: EditContext) -> list[Edit]:
    found: list[Edit] = []
    for kind in KINDS if context.takes_any_size else [*OF_SIZES, *KINDS]:
        # An expression may be nested too deeply to be written out.
        with suppress(RecursionError):
            found += islice(kind.edits(context), _MAX_OF_RANKS if kind in OF_RANKS else None)
    found = [edit for edit in found if context.allows({edit.location, *edit.places})]
    distinct: dict[object, Edit] = {}
    for edit in sorted(found, key=lambda edit: edit.cost):
        distinct.setdefault(edit.splices, edit)
    return list(distinct.values())
