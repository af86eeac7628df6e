"""The kinds of edit, one a file. Each is a pure function from a fault to the edits that may mend it."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from bot.mend.edit import Edit
from bot.mend.edits import (
    bind_device,
    config_file,
    drop_override,
    guard,
    local_rank,
    mesh_shape,
    pad,
    round_up,
    scale_size,
    setting,
)
from bot.mend.fault import Fault

KINDS: list[Callable[[Fault], Iterable[Edit]]] = [
    drop_override.edits,
    scale_size.edits,
    setting.edits,
    config_file.edits,
    mesh_shape.edits,
    guard.edits,
    round_up.edits,
    pad.edits,
    bind_device.edits,
    local_rank.edits,
]


def candidates(fault: Fault) -> list[Edit]:
    """The likeliest and smallest first."""
    found: list[Edit] = []
    for kind in KINDS:
        # An expression may be nested too deeply to be written out.
        with suppress(RecursionError):
            found += kind(fault)
    distinct: dict[object, Edit] = {}
    for edit in sorted(found, key=lambda edit: edit.cost):
        distinct.setdefault(edit.splices, edit)
    return list(distinct.values())
