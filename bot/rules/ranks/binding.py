"""Recognises the code that makes a CUDA device current, or may. docs/rules.md gives the reason for each."""

import sys
from collections.abc import Iterator
from contextlib import suppress

from bot.analysis.codebase import Unreadable
from bot.analysis.modules import module_name
from bot.analysis.syntax import is_generator
from bot.probe.names import words
from bot.rules.flow import Program, Trace
from bot.rules.flow.terms import FunctionRef, Op, Term, exclusive, walk
from bot.rules.ranks.devices import SETTERS, target_device
from bot.rules.ranks.identity import is_own_rank
from bot.rules.vocabulary import has_word

_MAX_FUNCTIONS = 40
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_CONTEXTS = (
    "torch.cuda.device", "torch.cuda.device_of", "torch.cuda.stream", "torch.accelerator.device_index",
)  # fmt: skip
_ALWAYS_BIND = {"accelerate", "lightning", "lightning_fabric", "pytorch_lightning", "ignite", "ray", "trl"}
# Packages of which only some calls bind.
_BINDERS = {
    "deepspeed": ("initialize", "init_inference"),
    "megatron": ("initialize_megatron", "pretrain"),
    "torchtune": ("get_device",),
    "transformers": ("Trainer", "TrainingArguments", "HfArgumentParser"),
}
_NEVER_BIND = frozenset({"torch", "numpy", *sys.stdlib_module_names})
_ONLY_READ = {
    "print", "str", "repr", "format", "int", "isinstance", "getattr", "hasattr", "debug", "info", "warning",
    "error", "log", "append", "type", "dict", "list", "tuple",
}  # fmt: skip
_SETS_UP = {"init", "initialize", "setup", "set", "bind", "select", "configure"}


def binds(term: Term) -> bool:
    """Whether the device is current from here on."""
    if _VISIBLE in term.keywords:
        return term.keywords[_VISIBLE].op is not Op.CONSTANT
    if term.op is not Op.CALL or (isinstance(term.value, FunctionRef) and term.name not in SETTERS):
        return False
    if term.name in (*SETTERS, "set_stream"):
        return True
    if term.is_call("putenv", "setdefault", "setenv"):
        return any(arg.text == _VISIBLE for arg in term.args) and term.args[-1].op is not Op.CONSTANT
    if enters_device(term):
        # A context stays open if a call enters it, and not `with`; and while the caller of a generator runs.
        return term.value is not None or any(is_generator(each.node) for each in term.site.stack[-1:])
    package = term.dotted.partition(".")[0]
    return package in _ALWAYS_BIND or any(name in term.dotted for name in _BINDERS.get(package, ()))


def enters_device(term: Term) -> bool:
    return term.is_call("enter_context", "__enter__") and any(arg.dotted in _CONTEXTS for arg in term.args)


def builds_mesh(term: Term) -> bool:
    """Whether it builds a mesh. That sets the device, but only if the process has not used CUDA yet."""
    return term.is_call("init_device_mesh", "DeviceMesh", "fully_shard") and term.dotted.startswith("torch.")


def may_bind(program: Program, trace: Trace, term: Term, devices: set[int]) -> bool:
    """Whether it calls code that was not traced and could set the device. `devices` are keys of terms."""
    if not (term in trace.unfollowed or _is_foreign(term)):
        return False
    if isinstance(term.value, FunctionRef) and b"set_device" in program.codebase.read(term.value.path):
        return True
    given = [part for argument in term.parts for part in walk(argument, _contents)]
    if any(part.key in devices for part in given):
        return True
    about_ranks = has_word(term, "device", "gpu", "distributed", "dist") or any(map(is_own_rank, given))
    return about_ranks and bool(_SETS_UP & set(words(term.name)))


def _is_foreign(term: Term) -> bool:
    calls = term.op is Op.APPLY or (term.op is Op.CALL and isinstance(term.value, str))
    known = term.name in _ONLY_READ or term.dotted.partition(".")[0] in _NEVER_BIND
    return calls and not known and not target_device(term)


def _contents(term: Term) -> tuple[Term, ...]:
    holds = term.op in (Op.TUPLE, Op.MANY, Op.DICT, Op.EITHER, Op.ANY) or term.is_call("int", "str", "device")
    return term.parts if holds or (term.op is Op.ATTRIBUTE and term.name == "index") else ()


def is_bound_beforehand(program: Program, function: FunctionRef) -> bool:
    """Whether its module, its class or a caller may set the device first. True if one is unreadable."""
    with suppress(Unreadable):
        return any(_binds_before(program, trace, function) for trace in _around(program, function))
    return True


def _binds_before(program: Program, trace: Trace, function: FunctionRef) -> bool:
    def could(term: Term) -> bool:
        return binds(term) or may_bind(program, trace, term, devices=set())

    call = next((term for term in trace.terms if term.value == function), None)
    if call is None:
        return any(could(term) or enters_device(term) for term in trace.terms)
    before = trace.terms[: trace.terms.index(call)]
    is_bound = any(could(term) and not exclusive(term.site, call.site) for term in before)
    return is_bound or any(map(enters_device, call.site.within))


def _around(program: Program, function: FunctionRef) -> Iterator[Trace]:
    yield program.trace(function.path, None)
    functions = program.functions(function.path)
    methods = (other for other, owner in functions.items() if owner and owner == functions[function])
    queue = list(dict.fromkeys([function, *methods]))
    for found in queue:
        if found != function:
            yield program.trace(found.path, found)
        for path, name in _calling_files(program, found) if len(queue) < _MAX_FUNCTIONS else ():
            queue += (caller for caller in program.calling(path, name) if caller not in queue)
            if path != found.path:
                yield program.trace(path, None)


def _calling_files(program: Program, function: FunctionRef) -> Iterator[tuple[str, str]]:
    owner = program.owner(function)
    name = owner.node.name if owner and function.name == "__init__" else function.name
    yield function.path, name
    for path in program.mentioning(name, module_name(function.path))[:_MAX_FUNCTIONS]:
        if path != function.path and function.path in program.imported_files(path):
            yield path, name
