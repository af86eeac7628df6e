"""Recognises the calls into PyTorch and its frameworks that make a collective inside."""

from bot.rules.flow import Op, Term, contains, walk

# By the package that they are imported from.
_FUNCTIONS = {
    "torch.distributed.checkpoint.": ("save", "async_save", "load"),
    "torch.distributed.fsdp.": ("summon_full_params", "optim_state_dict", "full_optim_state_dict"),
    "deepspeed.": ("GatheredParameters",),
    "accelerate.": ("gather", "gather_object", "broadcast", "broadcast_object_list"),
}
# By the function that made their receiver.
_METHODS = {"FullyShardedDataParallel": ("state_dict",), "initialize": ("save_checkpoint",)}


def communicates(call: Term) -> bool:
    if call.dotted:
        is_listed = any(call.dotted.startswith(at) and call.name in names for at, names in _FUNCTIONS.items())
        return is_listed and "no_dist" not in call.keywords
    if call.value != "" or not call.args:
        return False
    if call.name in ("log", "log_dict"):
        syncs = call.keywords.get("sync_dist")
        return bool(syncs and syncs.value is True) and "rank_zero_only" not in call.keywords
    if call.name == "save_checkpoint" and _is_lightnings_trainer(call.args[0], call):
        return True
    is_listed = any(call.name in names for names in _METHODS.values())
    makers = walk(call.args[0], _made_from) if is_listed else ()
    return call.name == "full_tensor" or any(
        each.dotted and call.name in _METHODS.get(each.name, ()) for each in makers
    )


def _made_from(term: Term) -> tuple[Term, ...]:
    return term.args[:1] if term.op is Op.INDEX else term.alternatives


def _is_lightnings_trainer(receiver: Term, call: Term) -> bool:
    return any(each.name == "is_global_zero" and contains(each, receiver) for each in call.site.tested)
