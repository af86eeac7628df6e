"""Rule: a model that is wrapped only on several devices is used as the plain one."""

from collections.abc import Iterator, Sequence

from bot.model import Kind
from bot.probe.names import words
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace, walk
from bot.rules.flow.terms import CHOICES
from bot.rules.frameworks.torch import RETURN_THE_MODULE, WRAPPERS
from bot.rules.ranks.evaluation import World
from bot.rules.ranks.wrappers import DDP, wraps
from bot.rules.vocabulary import has_word

_OF_WRAPPING = (
    "distributed", "dist", "ddp", "dp", "parallel", "gpu", "gpus", "ngpu", "world", "processes", "fsdp",
    "deepspeed", "module", "wrapped",
)  # fmt: skip
# A script that is named for one of these has Accelerate use their wrappers.
_PASS_ATTRIBUTES_ON = {"fsdp", "deepspeed", "zero"}
_MESSAGE = (
    "On several devices this is a `{wrapper}`, made at {place}, and that {lacks}. "
    "Use {remedy}, or keep the model from before it is wrapped."
)


def wrapped_model(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    if not trace.find(wraps, Op.CALL):
        return
    provided = {call.args[1].text for call in trace.find(_asks_for_an_attribute, Op.CALL)}
    provided |= {each.name for each in trace.find(bool, Op.STORE) if wraps(each.args[0])}
    reported = set()
    for use in trace.find(_may_need_the_plain_model, Op.ATTRIBUTE, Op.INDEX, Op.LOOP):
        for call in _wrapping_calls(trace, use.args[0]) if use.name not in provided else ():
            wrapper = call.name if call.dotted else DDP
            # The first use is enough to show the cause.
            if call.location in reported or use.name in WRAPPERS[wrapper] or _is_guarded(trace, use, call):
                continue
            reported.add(call.location)
            message = _MESSAGE.format(
                wrapper=wrapper,
                place=call.location,
                lacks=f"has no attribute `{use.name}`" if use.name else "cannot be indexed or iterated",
                remedy="its `module` there" if call.dotted else "`accelerator.unwrap_model`",
            )
            title = "a model may be used through its data-parallel wrapper"
            yield StaticEvidence(Kind.FAILS_AT_SCALE, use.location, message, title=title)


def _asks_for_an_attribute(call: Term) -> bool:
    return call.name == "hasattr" and len(call.args) == 2


def _may_need_the_plain_model(use: Term) -> bool:
    return not use.name.startswith(("_", "register_")) and use.args[0].op in (*CHOICES, Op.CALL, Op.INDEX)


def _wrapping_calls(trace: Trace, value: Term) -> Iterator[Term]:
    """Yields the calls that make this value a wrapper on several devices, and not on one."""
    options = [each for each in walk(value, _stands_for) if not _stands_for(each)]
    # A model that is always wrapped fails at every count.
    may_be_plain = not all(wraps(each) or each.is_none for each in options)
    for option in options:
        call, position = (option.args[0], option.args[1].integer) if option.op is Op.INDEX else (option, 0)
        if call.op is not Op.CALL or not wraps(call) or position is None:
            continue
        if call.dotted:
            yield from [call] if may_be_plain and call is option else []
        elif not _PASS_ATTRIBUTES_ON.isdisjoint(words(call.site.path)):
            continue
        elif (call is option) == (len(call.args) == 2) and position + 1 < len(call.args):
            # Accelerate gives back one thing for each argument, and wraps the models that are trained.
            yield from [call] if _is_trained(trace, call.args[position + 1], value) else []


def _stands_for(term: Term) -> Sequence[Term]:
    if term.op in CHOICES:
        unwraps = any(each.name in ("module", "unwrap_model") for each in term.alternatives)
        tests_it = any(each.is_call("hasattr", "isinstance", "type") for each in walk(term.args[0]))
        return () if unwraps or (term.op is Op.EITHER and tests_it) else term.alternatives
    return term.args[:1] if term.op is Op.CALL and term.name in RETURN_THE_MODULE else ()


def _is_trained(trace: Trace, *models: Term) -> bool:
    keys = {each.key for model in models for each in walk(model, _stands_for)}
    return any(call.args[0].key in keys for call in trace.find(_shows_training, Op.CALL))


def _shows_training(call: Term) -> bool:
    return call.name in ("train", "parameters") and bool(call.args)


def _is_guarded(trace: Trace, use: Term, call: Term) -> bool:
    """Whether a condition around the use may hold only where the model is not wrapped."""
    world = World(given=call.site.conditions)
    if not world.possibly([*use.site.conditions, *trace.asserted_before(use)]):
        return True
    deciding = {part.key for part in call.site.tested if part.op is Op.ATTRIBUTE}
    undecided = (each for each in use.site.conditions if not world.surely([each]))
    return any(
        part.op is Op.TOLERATED
        or part.key in deciding
        or has_word(part, *_OF_WRAPPING)
        or (part.text or "").lower() in _OF_WRAPPING
        or (part.op is Op.CALL and any(each.key == use.args[0].key for each in part.args))
        for each in undecided
        for part in walk(each)
    )
