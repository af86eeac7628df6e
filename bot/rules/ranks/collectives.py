"""Recognises the calls that every rank of a group has to make."""

from bot.rules.flow.terms import UNKNOWN_KEYWORDS, Op, Term
from bot.rules.frameworks.torch import GROUP_POSITIONS, WRAPPER_COLLECTIVES
from bot.rules.vocabulary import has_word

_MODULES = ("torch.distributed", "torch.distributed.distributed_c10d", "deepspeed.comm")
_CHECKPOINTS = ("torch.distributed.checkpoint.save", "torch.distributed.checkpoint.load")


def is_collective(term: Term) -> bool:
    if term.op is not Op.CALL:
        return False
    if term.dotted in _CHECKPOINTS:
        return "no_dist" not in term.keywords
    if term.dotted:
        return term.name in GROUP_POSITIONS and term.dotted.rpartition(".")[0] in _MODULES
    is_method = term.name in WRAPPER_COLLECTIVES and term.value == "" and bool(term.args)
    return is_method and has_word(term.args[0], "accelerator", "fabric")


def subgroup(collective: Term) -> Term | None:
    unnamed = len(collective.args)
    position = GROUP_POSITIONS.get(collective.name, unnamed) if collective.dotted else unnamed
    group = collective.argument(position, "group", "process_group", UNKNOWN_KEYWORDS)
    return None if group is None or group.is_none or group.name == "WORLD" else group


def operation(collective: Term) -> str:
    """A name that is equal for collectives that match each other."""
    return "barrier" if collective.name == "wait_for_everyone" else collective.name
