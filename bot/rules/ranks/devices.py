"""Finds where code names a CUDA device, and where it falls back on the current one."""

from collections.abc import Iterator
from enum import Enum

from bot.rules.flow import Trace
from bot.rules.flow.terms import FunctionRef, Op, Term, walk
from bot.rules.ranks.collectives import is_collective, subgroup

SETTERS = ("set_device", "set_device_index", "set_device_idx")
_ACCELERATORS = tuple(
    f"torch.{name}." for name in ("cuda", "accelerator", "xpu", "npu", "mlu", "musa", "hpu")
)
_ON_CURRENT = {
    "torch.cuda.synchronize", "torch.cuda.current_stream", "torch.cuda.Stream",
    "torch.accelerator.synchronize", "torch.accelerator.current_stream",
}  # fmt: skip
_SHARDERS = ("fully_shard", "distribute_tensor", "distribute_module", "parallelize_module")


class Use(Enum):
    """How a call depends on the current device, and the harm if that was never set."""

    TENSOR = "puts every rank's data on GPU 0"
    OBJECTS = "sends from GPU 0 on every rank, and NCCL fails or hangs"
    BARRIER = "takes memory on GPU 0 for every rank, and hangs if NCCL guesses another device"
    STREAM = "acts on GPU 0, not on the GPU that does this rank's work"


def options(term: Term) -> Iterator[Term]:
    """The values that it may have, with `int()` and `str()` taken off."""

    def inner(part: Term) -> tuple[Term, ...]:
        return part.args[:1] if part.is_call("int", "str") else part.alternatives

    return (part for part in walk(term, inner) if not inner(part))


def target_device(term: Term) -> Term | None:
    if term.op is not Op.CALL or isinstance(term.value, FunctionRef):
        return None
    if term.name in ("to", "cuda", "to_empty") and not term.dotted:
        return term.argument(1, "device")
    if term.dotted.startswith("torch.") or term.name.startswith("new_"):
        return term.keywords.get("device") or term.keywords.get("map_location")
    return None


def device_index(term: Term) -> Term | None:
    """Returns the `n` of `torch.device("cuda", n)`, `f"cuda:{n}"`, `x.cuda(n)` and the like."""
    if term.name in ("format", "%", "+") and len(term.args) == 2:
        return term.args[1] if term.args[0].op is not Op.OPERATOR and _may_be_cuda(term.args[0]) else None
    if term.op is not Op.CALL:
        return None
    if term.dotted == "torch.device":
        kind, number = term.argument(0, "type"), term.argument(1, "index")
        return kind if number is None else number if kind and _may_be_cuda(kind) else None
    if term.name in SETTERS and term.dotted.startswith(_ACCELERATORS):
        return term.argument(0, "device")
    named = term.keywords if term.dotted.startswith("torch.") else {}
    for listed in options(named["device_ids"]) if "device_ids" in named else ():
        if listed.op is Op.TUPLE and len(listed.args) == 1:
            return listed.args[0]
    return named.get("device_id") or target_device(term)


def indexing(trace: Trace) -> list[Term]:
    return trace.find(device_index, Op.CALL, Op.OPERATOR)


def _may_be_cuda(kind: Term) -> bool:
    return any(
        (option.text or "").startswith("cuda") or option.dotted == "torch.accelerator.current_accelerator"
        for choice in options(kind)
        for option in (choice, *(choice.args if choice.op is Op.ATTRIBUTE else ()))
    )


def use_of_current(term: Term) -> Use | None:
    if term.op is not Op.CALL:
        return None
    if is_collective(term) and term.dotted and not subgroup(term):
        if term.name == "barrier":
            return None if term.argument(2, "device_ids") else Use.BARRIER
        return Use.OBJECTS if "object" in term.name and "device" not in term.keywords else None
    if term.dotted in _ON_CURRENT:
        return None if term.argument(0, "device") else Use.STREAM
    if term.name in _SHARDERS and term.dotted.startswith("torch."):
        return Use.TENSOR
    if (device := target_device(term)) is None:
        return Use.TENSOR if term.name == "cuda" and term.value == "" else None
    return Use.TENSOR if _is_current(device) else None


def _is_current(device: Term) -> bool:
    """Whether it is a bare "cuda" wherever it is not the CPU."""
    kinds = [kind for kind in _spellings(device) if kind.text not in ("cpu", "mps", "meta")]
    current = [kind.text == "cuda" or kind.dotted == "torch.cuda.current_device" for kind in kinds]
    return bool(current) and all(current)


def _spellings(device: Term) -> Iterator[Term]:
    for option in options(device):
        wraps = option.dotted == "torch.device" and len(option.parts) == 1
        yield from options(option.parts[0]) if wraps else [option]
