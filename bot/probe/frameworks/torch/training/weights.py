"""Names a process's parameters as one device would, and saves their first values."""

import math
import os
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .... import arrays
from ....protocol import Weight
from ....record.contents import digest
from ....training.session import Session
from ....training.sketch import name_of
from ..record.shards import local_part
from .tensors import chunks, indices, sketch_of

# The attributes under which DDP, FSDP, `compile`, checkpointing and trainers keep the model that they wrap.
_WRAPPERS = {"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_forward_module"}


@dataclass(frozen=True)
class SavedTensor:
    """The part of a parameter or buffer that a rank began with."""

    name: str
    shape: tuple[int, ...]
    indices: list[Any] | None
    digest: str

    @property
    def file(self) -> str:
        """Zeros have one digest, whatever their number."""
        return f"{self.digest}-{math.prod(self.shape)}"


class Parents:
    """Finds the whole model, as a trainer may call it, or only its parts."""

    def __init__(self) -> None:
        self._parents: dict[int, weakref.ref[Any]] = {}

    def note(self, parent: Any, name: str, child: object) -> None:
        self._parents[id(child)] = weakref.ref(parent)

    def top(self, module: Any) -> Any:
        seen = {id(module)}
        while (link := self._parents.get(id(module))) and (parent := link()) is not None:
            if id(parent) in seen or not any(each is module for each in parent.children()):
                break
            seen.add(id(module := parent))
        return module


class Weights:
    def __init__(self) -> None:
        self.tensors: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def name(self, tensor: object) -> str:
        return self._names[id(tensor)]

    def add_model(self, model: Any) -> dict[str, Any]:
        buffers = (each for each in model.named_buffers() if each[1].is_floating_point())
        return self.add([*model.named_parameters(), *buffers])

    def add(self, named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        """Gives those that are new."""
        new = {}
        for path, tensor in (each for each in named if id(each[1]) not in self._names):
            name = ".".join(word for word in path.split(".") if word not in _WRAPPERS)
            while name in self.tensors:
                name += "'"
            self._names[id(tensor)], self.tensors[name], new[name] = name, tensor, tensor
        return new


def described(tensor: Any) -> Weight:
    held = indices(tensor)
    share = digest(each.tobytes() for each in held) if held else ""
    return Weight(tuple(local_part(tensor).shape), share, arrays.roundoff(str(tensor.dtype)))


def save(session: Session, name: str, tensor: Any) -> None:
    shape = tuple(local_part(tensor).shape)
    saved = SavedTensor(name, shape, indices(tensor), name_of(sketch_of(tensor)))
    # Replicas, and other topologies with the same seed, share the file.
    path = session.path(saved.file)
    try:
        os.mkdir(f"{path}.claimed")
    except FileExistsError:
        pass
    else:
        with open(path, "wb") as file:
            file.writelines(each.astype("float32", copy=False) for each in chunks(tensor))
    session.write(saved)
