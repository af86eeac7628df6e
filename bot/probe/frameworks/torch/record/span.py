"""A stretch of one rank's work that has a result: a call, or the way to a model's gradients."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from ....protocol import Location, RankCall, RankInput
from ....record.contents import digest
from ....record.functions import Function
from ....record.summary import MAX_OUTPUTS, largest_norm
from .contents import RankContents


@dataclass(eq=False)
class RecordedSpan:
    name: str
    place: Location
    # Which of the function's calls it is, and the calls around it, innermost first.
    number: int
    within: list[tuple[str, int]]
    # The function of the test that led here.
    tester: Location | None
    ran: set[Function] = field(default_factory=set)
    # False once it has done something that rightly depends on the count, or that could not be read.
    is_comparable: bool = True
    communicates: bool = False
    gathers: bool = False
    # The first rank's result stands for all, which differ from it only in rounding.
    is_of_first_rank: bool = False
    has_samples: bool = False
    # It is told how much each rank takes, so more ranks may cover more of the data.
    has_quota: bool = False
    backwards: int = 0
    # Data loaders that were not read to their end.
    unfinished: int = 0
    settings: list[object] = field(default_factory=list)
    inputs: list[RankInput] = field(default_factory=list)
    # Random states and learning rates.
    hidden: list[object] = field(default_factory=list)
    # Digests of what this rank gave to sums and gatherings.
    given: list[int] = field(default_factory=list)
    # The samples that went into models: an order-free digest, and the number of elements.
    fed: tuple[int, int] = (0, 0)
    roundoff: float = 2.0**-23
    norm: float = 0.0
    adaptive: bool = False

    def take(self, inputs: RankContents) -> None:
        self.settings += inputs.tokens
        self.inputs += inputs.inputs()
        self.has_samples |= inputs.has_samples
        self.is_comparable &= not inputs.drops and len(self.inputs) <= 16 * MAX_OUTPUTS
        self.roundoff, self.adaptive = max(self.roundoff, inputs.roundoff), self.adaptive or inputs.adaptive
        self.norm = max(self.norm, largest_norm(inputs.data))

    @property
    def covers_its_data(self) -> bool:
        """Whether it is known to stand for the same samples, however many ranks there are."""
        if self.backwards:
            return bool(self.fed[1])
        return self.has_samples and not self.unfinished and (not self.has_quota or bool(self.fed[1]))

    def as_sent(self, outputs: RankContents | None, in_full: bool, is_gradient: bool) -> RankCall:
        results = outputs.outputs(in_full) if outputs else []
        results = [replace(each, digest=0) for each in results] if self.is_of_first_rank else results
        # Only of equally many results are the same ones chosen.
        total = len(outputs.data) + len(outputs.numbers) if outputs and len(results) == MAX_OUTPUTS else 0
        return RankCall(
            pid=os.getpid(),
            function=self.name,
            place=self.place,
            number=self.number,
            within=tuple(self.within),
            tester=self.tester,
            is_gradient=is_gradient,
            settings=digest([self.settings, self.hidden, total]) if self.is_comparable else None,
            inputs=tuple(self.inputs) if self.is_comparable else (),
            given=digest([self.given, [each.digest for each in results if each.is_term]]),
            fed=self.fed,
            trains=bool(self.backwards),
            has_quota=self.has_quota,
            outputs=tuple(results),
            epsilon=max(self.roundoff, outputs.roundoff if outputs else 0, *(f.roundoff for f in self.ran)),
            norm=self.norm,
            adaptive=self.adaptive,
            ran=tuple(each.place for each in self.ran) if in_full else (),
            gathers=self.gathers,
        )


@dataclass(eq=False)
class TrackedModel:
    """A model on the way to its first gradient."""

    # A weak reference.
    model: Any
    span: RecordedSpan
    # Since the last backward pass.
    is_forwarded: bool = True
    looks: int = 0
    sent: object = None
