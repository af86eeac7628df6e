"""A candidate fix, made of one or more steps."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from bot.fixes.source import SourceFile, Splice
from bot.model import Location


@dataclass(frozen=True)
class EditStep:
    """A change that makes sense by itself."""

    location: Location
    splices: tuple[Splice, ...]
    # What it does, and why this line is the cause if the finding does not say so yet.
    summary: str
    reason: str = ""
    caution: str = ""
    imports: tuple[Splice, ...] = ()
    # It runs on import, so it may change the ids of tests or break them all.
    at_import: bool = False
    # It changes what the code computes, so it is offered only when verified.
    needs_proof: bool = False


@dataclass(frozen=True)
class Edit:
    # The cheapest is tried first.
    cost: float
    # The first is at the cause, and the others must change with it.
    steps: tuple[EditStep, ...]

    @cached_property
    def splices(self) -> frozenset[Splice]:
        return frozenset(splice for step in self.steps for splice in (*step.splices, *step.imports))

    @property
    def location(self) -> Location:
        return self.steps[0].location

    @property
    def places(self) -> set[Location]:
        return {Location(path=each.path, line=each.line) for step in self.steps for each in step.splices}

    @property
    def at_import(self) -> bool:
        return any(step.at_import for step in self.steps)

    @property
    def needs_proof(self) -> bool:
        return any(step.needs_proof for step in self.steps)

    @cached_property
    def footprint(self) -> set[tuple[str, int]]:
        """The offsets that it changes or inserts at. Imports are left out, as edits can share them."""
        splices = (each for step in self.steps for each in step.splices)
        return {(s.path, at) for s in splices for at in range(s.start, max(s.end, s.start + 1))}

    def overlaps(self, other: "Edit") -> bool:
        return any(a.overlaps(b) for a in self.splices for b in other.splices)

    def smaller(self) -> Iterator["Edit"]:
        """Yields the edit with each step left out in turn, the last first."""
        if len(self.steps) > 1:
            yield from (replace(self, steps=steps) for steps in combinations(self.steps, len(self.steps) - 1))


def replace_step(
    source: SourceFile,
    node: ast.expr,
    text: str,
    reason: str = "",
    caution: str = "",
    imports: tuple[Splice, ...] = (),
    summary: str = "",
    needs_proof: bool = False,
) -> EditStep:
    summary = summary or f"write `{text}` for `{source.segment(node)}`"
    splices, at_import = (source.replacing(node, text),), source.at_import(node)
    return EditStep(source.location(node), splices, summary, reason, caution, imports, at_import, needs_proof)
