"""Rule: a tensor that was made on the CPU goes into a collective, in a project that uses NCCL."""

import re
from collections.abc import Iterator, Sequence

from bot.analysis.codebase import Codebase
from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace
from bot.rules.flow.terms import UNKNOWN_KEYWORDS
from bot.rules.ranks.collectives import is_collective, subgroup
from bot.rules.relevance import sources_outside_tests
from bot.rules.vocabulary import has_word

_MAKERS = ("torch.tensor", "torch.zeros", "torch.ones", "torch.empty", "torch.full")
_NCCL = re.compile(rb"""["']nccl["']""")
# With any of these, a new tensor may be on a GPU, or the default group may take one that is not.
_CPU_WILL_DO = re.compile(rb"set_default_(device|tensor_type)\(|cpu:gloo")
_MESSAGE = (
    "This tensor is made on the CPU and given to `{}` on the default group. NCCL refuses it, although gloo "
    "and a single process do not. Make it with the `device` of this rank."
)


def cpu_tensor_collective(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for call in trace.find(_takes_a_cpu_tensor, Op.CALL):
        is_for_gloo = any(has_word(each, "backend", "gloo", "cpu", "cuda") for each in call.site.tested)
        source = program.codebase.read(call.site.path)
        is_for_gloo |= b"init_process_group" in source and b"gloo" in source and b"nccl" not in source.lower()
        if not is_for_gloo and program.codebase.shared(_needs_gpu_tensors):
            title = "a collective may get a tensor on the CPU"
            yield StaticEvidence(
                Kind.FAILS_AT_SCALE, call.args[0].location, _MESSAGE.format(call.name), title=title
            )


def _takes_a_cpu_tensor(call: Term) -> bool:
    if call.name not in ("all_reduce", "broadcast", "reduce") or not (call.dotted and call.args):
        return False
    made = call.args[0]
    is_placed = {"device", UNKNOWN_KEYWORDS} & made.keywords.keys()
    if is_placed or made.dotted not in _MAKERS or any(map(_is_a_device, made.site.contexts)):
        return False
    return is_collective(call) and not subgroup(call)


def _is_a_device(context: Term) -> bool:
    """`with torch.device(...)` places new tensors, and `with torch.cuda.device(...)` does not."""
    return has_word(context, "device") and not context.dotted.startswith("torch.cuda.")


def _needs_gpu_tensors(codebase: Codebase) -> bool:
    sources = sources_outside_tests(codebase)
    return any(map(_NCCL.search, sources)) and not any(map(_CPU_WILL_DO.search, sources))
