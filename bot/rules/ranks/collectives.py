"""Recognises collectives, and tells whether the ranks that miss one make a matching call elsewhere."""

from bot.rules.flow import Program, Trace
from bot.rules.flow.terms import UNKNOWN_KEYWORDS, FunctionRef, Op, Term, exclusive
from bot.rules.frameworks.torch import GROUP_POSITIONS, WRAPPER_COLLECTIVES
from bot.rules.ranks.evaluation import WORLD, World
from bot.rules.ranks.library_collectives import communicates
from bot.rules.vocabulary import has_word

_MODULES = ("torch.distributed", "torch.distributed.distributed_c10d", "deepspeed.comm")
_OF_ALL_PROCESSES = ("process_allgather", "broadcast_one_to_all", "sync_global_devices", "assert_equal")
_JUMPS = (Op.RETURN, Op.JUMP)
_COMMUNICATES = (
    "barrier", "broadcast", "bcast", "gather", "reduce", "allreduce", "scatter", "sync", "everyone",
)  # fmt: skip


def is_collective(term: Term) -> bool:
    if term.op is not Op.CALL:
        return False
    if term.dotted.startswith("jax.experimental.multihost_utils."):
        return term.name in _OF_ALL_PROCESSES
    if term.dotted:
        return term.name in GROUP_POSITIONS and term.dotted.rpartition(".")[0] in _MODULES
    is_method = term.name in WRAPPER_COLLECTIVES and term.value == "" and bool(term.args)
    return is_method and has_word(term.args[0], "accelerator", "fabric")


def needs_all_ranks(term: Term) -> bool:
    return is_collective(term) or (term.op is Op.CALL and communicates(term))


def subgroup(collective: Term) -> Term | None:
    unnamed = len(collective.args)
    position = GROUP_POSITIONS.get(collective.name, unnamed) if collective.dotted else unnamed
    group = collective.argument(position, "group", "process_group", UNKNOWN_KEYWORDS)
    return None if group is None or group.is_none or group.name == "WORLD" else group


def _operation(collective: Term) -> str:
    """A name that is equal for collectives that match each other."""
    return "barrier" if collective.name == "wait_for_everyone" else collective.name


def is_matched(program: Program, trace: Trace, collective: Term, absent: set[int], world: World) -> bool:
    """Whether the ranks that miss the collective make another like it."""
    if _leaves_before_another(trace, collective, world):
        return True
    served = {rank for term in trace.terms for rank in _matching_ranks(trace, term, collective, world)}
    # Code with a branch for rank 0 and another for rank 1 is written for two ranks.
    if absent > {2, 3} and absent - {2, 3} <= served:
        return True
    return absent <= served or absent <= served | _matching_elsewhere(program, trace, collective)


def _leaves_before_another(trace: Trace, collective: Term, world: World) -> bool:
    """Whether its branch ends in a jump, and the other ranks make the same call further on."""
    later, held = trace.terms[trace.terms.index(collective) + 1 :], {*collective.site.conditions}
    jumps = (term for term in later if term.op in _JUMPS and world.reaching(term))
    calls = (term for term in later if needs_all_ranks(term) and not held <= {*term.site.conditions})
    leaves = any({*jump.site.conditions} <= held and jump.site.stack == (trace.function,) for jump in jumps)
    return leaves and any(_operation(call) == _operation(collective) for call in calls)


def early_exit(trace: Trace, call: Term, world: World) -> Term | None:
    """Finds a `return`, `break` or `continue` by which some ranks may miss a call that the others make."""
    at = trace.terms.index(call)
    jumps = [*trace.terms[:at], *(term for term in trace.terms[at:] if term.name == "break")]
    exits = [each for each in jumps if each.op in _JUMPS and _leaves(each, call) and world.reaching(each)]
    if len({rank for term in exits for rank in world.reaching(term)}) == WORLD:
        return None
    for term in exits:
        if world.surely([each for each in call.site.conditions if each not in term.site.conditions]):
            return term
    return None


def _leaves(jump: Term, call: Term) -> bool:
    if (jump.site.stack, jump.site.calls) != (call.site.stack, call.site.calls):
        return False
    if any(
        tried in jump.site.within for each in call.site.within if each.op is Op.FINALLY for tried in each.args
    ):
        return False
    # Code after an `if` that ends in a jump has the opposite condition, so that condition is left out.
    before = jump.site._replace(conditions=jump.site.conditions[:-1])
    skips_call = jump.op is Op.RETURN or any(loop in call.site.within for loop in jump.site.loops[-1:])
    return skips_call and not exclusive(before, call.site)


def _matching_ranks(trace: Trace, term: Term, collective: Term, world: World) -> set[int]:
    """The ranks for which the term may match the collective, or that stop there with an error."""
    if term.op in (Op.RAISE, Op.SKIP):
        return world.reaching(term) & world.surely(term.site.conditions[-1:])
    if term.op not in (Op.CALL, Op.APPLY) or not term.site.conditions:
        return set()
    if needs_all_ranks(term):
        return world.reaching(term) if _operation(term) == _operation(collective) else set()
    if term.is_call("init_process_group") and world.reaching(term):
        # These ranks have a world of their own.
        return set(range(WORLD))
    unknown = not isinstance(term.value, FunctionRef) and not term.dotted.startswith("torch.")
    unfollowed = term in trace.unfollowed
    # Deep in a helper, a call that was not followed is most often about something else.
    is_named = (unfollowed or unknown) and may_communicate(term)
    return world.reaching(term) if is_named or (unfollowed and not term.site.calls) else set()


def may_communicate(call: Term) -> bool:
    return has_word(call, *_COMMUNICATES)


def _matching_elsewhere(program: Program, trace: Trace, collective: Term) -> set[int]:
    """The ranks that make the call in another function of the file, as in `__enter__` and `__exit__`."""
    ranks, callers = set(), program.calling(trace.path, collective.name)
    for other in program.traces(function for function in callers if function != trace.function):
        calls = (call for call in other.find(needs_all_ranks, Op.CALL) if call.name == collective.name)
        # A function in which every rank makes the call has none to spare.
        if len(spare := set[int]().union(*map(World().reaching, calls))) < WORLD:
            ranks |= spare
    return ranks
