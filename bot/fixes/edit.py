"""A change that may mend a fault."""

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
    # What it does, and, where the finding does not say so yet, why this line is the cause.
    summary: str
    reason: str = ""
    caution: str = ""
    imports: tuple[Splice, ...] = ()
    # It runs as the file is loaded, so it may change the ids of tests, or stop them all.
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
        """What tells one edit from another."""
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
        """The characters that it changes or stands before. Imports are left out, as edits can share them."""
        splices = (each for step in self.steps for each in step.splices)
        return {
            (each.path, at) for each in splices for at in range(each.start, max(each.end, each.start + 1))
        }

    def overlaps(self, other: "Edit") -> bool:
        return any(a.overlaps(b) for a in self.splices for b in other.splices)

    def smaller(self) -> Iterator["Edit"]:
        """With one step left out, the last first."""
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
    """Makes the step that writes `text` in place of an expression."""
    summary = summary or f"write `{text}` for `{source.segment(node)}`"
    splices, at_import = (source.replacing(node, text),), source.function_of(node) is None
    return EditStep(source.location(node), splices, summary, reason, caution, imports, at_import, needs_proof)
