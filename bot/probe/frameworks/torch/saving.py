"""Watches `torch.save`: which file it writes, and whether the keys are those of a wrapper such as DDP."""

from collections.abc import Iterator
from typing import Any

from ...channel import Channel
from ...patching import around
from ...protocol import WrapperSaved
from ...ranks.files import WrittenFiles


def watch_saving(torch: Any, channel: Channel, written: WrittenFiles) -> None:
    @around(torch, "save")
    def saving(save: Any, obj: object, f: object, *args: Any, **kwargs: Any) -> Any:
        # It opens the file natively.
        written.note(f)
        key = next(_wrapped_keys(obj), "")
        if key and (frames := channel.project.stack()):
            channel.send(WrapperSaved(frames, key))
        return save(obj, f, *args, **kwargs)


def _wrapped_keys(saved: object) -> Iterator[str]:
    """Gives the first key of each state dict, itself or one of its entries, that is all of a wrapper."""
    for each in (saved, *saved.values()) if isinstance(saved, dict) else ():
        if isinstance(each, dict) and each and all(str(key).startswith("module.") for key in each):
            yield next(iter(each))
