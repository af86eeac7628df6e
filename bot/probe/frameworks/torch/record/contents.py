"""Reads one rank's part of a call's arguments or result, leaving out what only says which rank it is."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from inspect import GEN_CREATED, getgeneratorlocals, getgeneratorstate, isgenerator
from typing import Any

from .... import arrays, names
from ....project import Project
from ....protocol import RankInput, RankOutput
from ....record.contents import Contents, attributes
from ....record.summary import chosen, placed_digest, summarise, unordered_digest
from .shards import local_part, term_of

_WRAPPERS = ("DistributedDataParallel", "OptimizedModule")


class RankContents(Contents):
    def __init__(self, project: Project, size: int, room: float) -> None:
        """With more than `room` bytes of arrays, they count as having no values."""
        super().__init__(project, {}, size)
        self._room = room
        # Of `data`, by index: the terms of sums over the ranks, and what belongs to a model.
        self.terms: set[int] = set()
        self.weights: set[int] = set()

    @property
    def has_samples(self) -> bool:
        return len(self.data) > len(self.weights)

    def inputs(self) -> list[RankInput]:
        return [
            RankInput(
                n in self.terms,
                placed_digest(array),
                int(unordered_digest(array), 16),
                array.size,
                array.shape,
            )
            for n, array in enumerate(self.data)
        ]

    def outputs(self, in_full: bool) -> list[RankOutput]:
        """Gives values only `in_full` or for terms: one rank's stand for all that have the same digest."""
        import numpy

        found = [(label, self.data[n], n in self.terms) for n, label in enumerate(self.labels)]
        is_sole = len(found) + len(self.numbers) == 1
        found += [
            (label, numpy.asarray(number), False)
            for label, number in self.numbers
            # An integer among other results, with no name to tell by, is as a rule bookkeeping.
            if isinstance(number, float) or (abs(number) < 2**63 and (is_sole or not label.isdigit()))
        ]
        return [
            RankOutput(
                placed_digest(array),
                is_term,
                summarise(array, None, label) if in_full or is_term else None,
                summarise(numpy.sort(array, None), None, label) if in_full and not is_term else None,
            )
            for label, array, is_term in chosen(found)
        ]

    def add(self, value: Any, name: str = "", depth: int = 0) -> RankContents:
        is_plain = value is None or isinstance(value, (int, str))
        # An object that wraps a group often lists its ranks.
        is_world = bool(self._path) and type(value) is list and _are_ranks(value, self._count)
        if (
            not (is_plain and names.is_whereabouts(name))
            and not is_world
            and type(value).__name__ != "device"
        ):
            super().add(list(value) if type(value) is range and len(value) < 2**20 else value, name, depth)
        return self

    def add_gradient(self, parameter: Any, label: str) -> None:
        self._path.append(label)
        self._add_array(parameter.grad, parameter)
        self._path.pop()

    def _add_array(self, array: Any, owner: Any = None) -> None:
        if arrays.size_in_bytes(array) + self.bytes > self._room:
            raise arrays.NoValues
        self.roundoff = max(self.roundoff, arrays.roundoff(str(array.dtype)))
        if (term := term_of(array, owner)) is not None:
            self.terms.add(len(self.data))
            array = term
        super()._add_array(local_part(array))

    def _add_composite(self, value: Any, depth: int) -> None:
        """Reads what `model.parameters()` will yield, and leaves the generator for the call."""
        module = sys.modules["torch"].nn.Module
        is_of_model = isgenerator(value) and value.gi_code is module.parameters.__code__
        if is_of_model and getgeneratorstate(value) == GEN_CREATED:
            given = getgeneratorlocals(value)
            value = [(each, each.grad) for each in module.parameters(given["self"], given["recurse"])]
        super()._add_composite(value, depth)

    def _add_object(self, value: Any, depth: int) -> None:
        torch, start = sys.modules["torch"], len(self.data)
        while type(value).__name__ in _WRAPPERS:
            value = next(torch.nn.Module.children(value))
        self._add_all(self._parts(value), depth)
        if isinstance(value, (torch.nn.Module, torch.optim.Optimizer)):
            self.weights.update(range(start, len(self.data)))

    def _parts(self, value: Any) -> Iterator[tuple[str, Any]]:
        torch, held = sys.modules["torch"], attributes(value)
        if isinstance(value, torch.nn.Module):
            yield "training", held.get("training")
            yield from torch.nn.Module.named_parameters(value, recurse=False, remove_duplicate=False)
            yield from torch.nn.Module.named_buffers(value, recurse=False, remove_duplicate=False)
            yield from torch.nn.Module.named_children(value)
            for name, part in held.items():
                if name[0] != "_" and isinstance(part, torch.Tensor) and not part.requires_grad:
                    yield name, part
        elif isinstance(value, torch.optim.Optimizer):
            yield "state", list(held.get("state", {}).values())
        elif isinstance(value, (torch.utils.data.DataLoader, torch.utils.data.Sampler)):
            # How they share out the data is what is being judged.
            self.drops |= drops_last(value)
            parts = (held.get(name) for name in ("dataset", "data_source", "sampler"))
            yield from (("", each) for each in parts if not isinstance(each, torch.utils.data.Sampler))
        else:
            yield from super()._parts(value)


def drops_last(source: object) -> bool:
    held = attributes(source)
    inner = (held[name] for name in ("sampler", "batch_sampler") if name in held)
    return held.get("drop_last") is True or any(map(drops_last, inner))


def _are_ranks(values: list[Any], size: int) -> bool:
    return len(values) == size and all(type(each) is int and each == n for n, each in enumerate(values))
