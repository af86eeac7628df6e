"""Finds dropout and BatchNorm, and takes them out. Both rightly depend on how the batch is shared out."""

from typing import Any

from .. import private

# By function, the position and name of the rate, and of the flag that turns it on.
_RATES = {
    "scaled_dot_product_attention": ((4, "dropout_p"), None),
    "multi_head_attention_forward": ((10, "dropout_p"), (13, "training")),
}
_OF_DROPOUT = ((1, "p"), (2, "training"))


def without_dropout(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
    """Gives a function's arguments with its rate of dropout set to 0, or None if it drops nothing."""
    if not (found := _OF_DROPOUT if "dropout" in name else _RATES.get(name)):
        return None
    (at, rate), flag = found
    is_on = not flag or (args[flag[0]] if flag[0] < len(args) else kwargs.get(flag[1], True))
    if not is_on or not (args[at] if at < len(args) else kwargs.get(rate)):
        return None
    return ((*args[:at], 0.0, *args[at + 1 :]), kwargs) if at < len(args) else (args, {**kwargs, rate: 0.0})


def unsteady_modules(model: Any) -> list[Any]:
    """Gives the modules that use the batch's statistics, or drop out within a kernel, while they train."""
    return [
        each
        for each in model.modules()
        if isinstance(each, private.BATCH_NORM.get()) or (hasattr(each, "bidirectional") and each.dropout)
    ]
