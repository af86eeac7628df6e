"""Recognises the calls that wrap a model for data parallelism."""

from bot.rules.flow import Term
from bot.rules.frameworks.torch import WRAPPERS
from bot.rules.vocabulary import has_word

DDP = "DistributedDataParallel"
# Text of which a file that wraps a model has one.
WRAPPING_CALLS = ("DataParallel", "accelerator.prepare")


def wraps(call: Term) -> bool:
    if call.dotted:
        return call.name in WRAPPERS
    is_prepared = call.name in ("prepare", "prepare_model") and bool(call.args)
    return is_prepared and has_word(call.args[0], "accelerator")
