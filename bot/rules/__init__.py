"""Static rules: they read the code and run nothing."""

from collections.abc import Collection, Mapping, Sequence

from bot.change.codebase import BaseCodebase, Codebase
from bot.change.diff import ChangedFile
from bot.model import Location, Unchecked
from bot.rules.suspicion import Suspicion


def suspect(
    head: Codebase,
    base: BaseCodebase | None,
    scope: Mapping[str, Collection[int] | None],
    counts: Sequence[int],
) -> tuple[list[Suspicion], list[Unchecked]]:
    return [], []


def changed_scope(change: Sequence[ChangedFile]) -> dict[str, Collection[int] | None]:
    return {}


def copies_of(head: Codebase, location: Location) -> tuple[Location, ...]:
    return ()


def division_among(head: Codebase, lines: Sequence[Location]) -> Location | None:
    return None
