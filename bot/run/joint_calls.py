"""Joins what each rank recorded of a call into one call of all ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from bot.probe.protocol import RankCall, RankInput, RankOutput, Value


@dataclass(frozen=True)
class JointInput:
    """Digests of one input over all ranks."""

    # Of the array, if all ranks have the same one or it is sharded.
    whole: str | None
    # Of all ranks' elements, whatever their order.
    together: str


@dataclass(frozen=True)
class JointCall:
    """A call that every rank of a world made."""

    # The first rank's part, with the coarsest type and the largest norm of any. `settings` is None unless all
    # ranks made it alike.
    first: RankCall
    # Which of the test's worlds, and its size.
    world: int
    size: int
    inputs: tuple[JointInput, ...]
    # The shapes of the inputs that are whole.
    shapes: tuple[tuple[int, ...], ...]
    # The samples that went into models, and their number of elements.
    fed: JointInput
    fed_size: int
    # The ranks gave different values to a sum or a gathering.
    combines: bool
    # None where the ranks have different ones. `ordered` has the elements sorted.
    results: tuple[Value | None, ...]
    ordered: tuple[Value | None, ...]


def joined(ranks: Sequence[RankCall], world: int) -> JointCall:
    first = ranks[0]
    is_alike = _agree((each.settings, len(each.inputs), len(each.outputs)) for each in ranks)
    inputs = list(zip(*(each.inputs for each in ranks), strict=True)) if is_alike else []
    outputs = list(zip(*(each.outputs for each in ranks), strict=True)) if is_alike else []
    fed = [each.fed for each in ranks]
    fed_size = sum(size for _, size in fed)
    epsilon, norm = max(each.epsilon for each in ranks), max(each.norm for each in ranks)
    settings = first.settings if is_alike else None
    return JointCall(
        first=replace(first, settings=settings, epsilon=epsilon, norm=norm, inputs=(), outputs=()),
        world=world,
        size=len(ranks),
        inputs=tuple(map(_joint_input, inputs)),
        shapes=tuple(each[0].shape for each in inputs if _joint_input(each).whole),
        fed=JointInput(
            str(fed[0]) if _agree(fed) else None, str((_total(each for each, _ in fed), fed_size))
        ),
        fed_size=fed_size,
        combines=not _agree(each.given for each in ranks),
        results=tuple(map(_common, outputs)),
        ordered=tuple(each[0].ordered for each in outputs),
    )


def _joint_input(parts: Sequence[RankInput]) -> JointInput:
    first, elements = parts[0], _total(each.elements for each in parts)
    if first.is_term:
        return JointInput(
            f"{first.shape} {_total(each.placed for each in parts)}", str((elements, first.size))
        )
    whole = f"{first.shape} {first.placed}" if _agree(parts) else None
    return JointInput(whole, str((elements, sum(each.size for each in parts))))


def _common(outputs: Sequence[RankOutput]) -> Value | None:
    """Gives the result that all ranks share, or None if each has its own."""
    if not any(each.is_term for each in outputs):
        return outputs[0].value if _agree(each.digest for each in outputs) else None
    terms = [each.value for each in outputs if each.value and each.is_term]
    if len(terms) < len(outputs) or not _agree((each.shape, len(each.sample)) for each in terms):
        return None
    sample = tuple(map(sum, zip(*(each.sample for each in terms), strict=True)))
    return replace(
        terms[0], sample=sample, largest=max(each.largest for each in terms), contents=str(hash(sample))
    )


def _agree(values: Iterable[object]) -> bool:
    return len(set(values)) == 1


def _total(digests: Iterable[int]) -> int:
    return sum(digests) % 2**64
