"""On one device: repeats the ranks' first steps, from their weights and with all their data."""

import random
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ....protocol import OwnPace, Sketches
from ....record.call import global_generators
from ....record.contents import generator_state
from ....training.session import CannotRepeat, Session
from .. import private
from ..record.shards import is_dtensor, local_part
from .batches import Joiner, arrays_in, plain
from .loop import Epoch, Loop, SavedBatch, SavedPass, SavedStep
from .shares import Shares
from .tensors import copy_of, elements, samples
from .weights import SavedTensor

_T = TypeVar("_T")
_OTHER_DATA = "its data comes neither from a DataLoader, nor in a form that one device can be given instead"


class Repeat(Loop):
    def __init__(self, session: Session, pace: OwnPace, like: Callable[[Any, Any], Any]) -> None:
        super().__init__(session)
        ranks = [[*each] for each in session.read()]
        self._pace, self._like, self._joiner = pace, like, Joiner(like)
        self._shares = Shares(session, [_only(SavedTensor, each) for each in ranks])
        # By step, then by rank.
        self._steps = [*zip(*(_only(SavedStep, each) for each in ranks), strict=False)][: len(pace.passes)]
        self._batches = self._grouped_batches(ranks) if self._steps and pace.loader else []
        # The random states when a batch was last fed; the ranks' passes that the open one stands for.
        self._states: list[str | None] | None = None
        self._pieces: Sequence[SavedPass] = ()
        self._is_replaced = self._has_replaced = self._is_unverified = self._has_rows_first = False
        self._targets, self._own_settings = 0, list[dict[str, object]]()
        # The open step's place in `_steps`, which lack an update that had no backward pass.
        self._at = 0

    def _grouped_batches(self, ranks: Sequence[Sequence[object]]) -> list[list[Any]]:
        # The first step may have fetched ahead, and the second may end an epoch with fewer passes.
        at = min(1, len(self._steps) - 1)
        at *= bool(self._steps[at][0].batches and self._pace.batches[at] and not self._steps[at][0].optimizer)
        at *= len(self._steps[at][0].passes) == len(self._steps[0][0].passes)
        at *= self._pace.passes[at] == self._pace.passes[0]
        first = self._steps[at][0]
        loaded = [
            [each.batch for each in _only(SavedBatch, rank) if each.loader == first.loader] for rank in ranks
        ]
        loaded = _distinct(loaded, lambda batches: [samples(arrays_in(each)) for each in batches[:4]])
        queue = [batch for together in zip(*loaded, strict=False) for batch in together]
        size, rest = divmod(len(loaded) * first.batches, self._pace.batches[at] or 1)
        return (
            [queue[start : start + size] for start in range(0, len(queue), size)] if size and not rest else []
        )

    def batch(self, epoch: Epoch, batch: Any) -> Any:
        if epoch.loader == self._pace.loader:
            self._states = None
            if self.session.job.is_nudged and not self.updates:
                # What is drawn before the first forward pass, as for mixup, is noise too.
                _seed_anew()
            if self._batches:
                parts = self._batches.pop(0)
                theirs, own = arrays_in(parts), arrays_in(plain(batch))
                is_reshaped = {each.shape[1:] for each in theirs} != {each.shape[1:] for each in own}
                is_cut = is_reshaped and elements(theirs) == elements(own)
                # An epoch's last batch may be short, and must not then be taken for another layout.
                self._has_rows_first |= all(len(each) == epoch.batch_size for each in own if each.ndim)
                size = None if self._has_rows_first else epoch.batch_size
                batch = batch if is_cut else self._joiner.join(batch, parts, size)
                self._states = _random_states()
                self.setup = replace(self.setup, joined=max(self.setup.joined, len(parts)))
        return super().batch(epoch, batch)

    def begin_with(self, tensors: Mapping[str, Any], is_early: bool) -> None:
        self._shares.take_on(tensors, writes=is_early)
        if self.session.job.is_nudged and tensors:
            _disturb([each for each in tensors.values() if each.requires_grad and is_early])

    def _ranks_passes(self, update: int) -> list[list[SavedPass]]:
        passes = (each.passes for each in self._steps[update] if each.passes)
        return _distinct([*passes], lambda own: [samples(each.inputs) for each in own])

    def feed(self, call: Any, inputs: list[Any]) -> Any:
        self._end_pass()
        if self._at >= len(self._steps):
            self.session.end()
        ranks, own, at = self._ranks_passes(self._at), self.step.passes[-1], len(self.step.passes) - 1
        queue = [each for together in zip(*ranks, strict=False) for each in together]
        size, rest = divmod(len(queue), self._pace.passes[self._at] or 1)
        is_even = not rest and len({len(each.passes) for each in self._steps[self._at]}) == 1
        pieces = queue[at * size : (at + 1) * size] if is_even else []
        joined = _joined(own.inputs, pieces, lambda each: each.inputs) if pieces else None
        if joined is None or any(map(is_dtensor, inputs)):
            self._is_unverified |= self._states is None or self._states != _random_states()
            return call
        self._pieces, self.setup = pieces, replace(self.setup, joined=max(self.setup.joined, len(pieces)))
        is_own = all(a.shape == b.shape and (a == b).all() for a, b in zip(own.inputs, joined, strict=True))
        # Where the samples come in another order, two with equal inputs may still have other labels.
        if is_own and (self._states is not None or not self._has_replaced):
            return call
        # From the joined batch it has made the ranks' rows in an order of its own, as of several crops.
        is_plain = not any(each.draws or each.views > 1 for each in pieces)
        if self._states is not None and is_plain and samples(own.inputs) == samples(joined):
            return call
        self._is_replaced = self._has_replaced = True
        self._joiner.growth = max(self._joiner.growth, len(joined[0]) / len(own.inputs[0]))
        # A number among the arguments may have been counted from the smaller batch.
        has_numbers = any(getattr(each, "ndim", None) == 0 for each in private.TREE_LEAVES(call))
        self._joiner.has_guessed |= has_numbers and joined[0].shape != own.inputs[0].shape
        longer = zip(joined, pieces[0].inputs, strict=True)
        self._joiner.note_lengths({len(whole) for whole, part in longer if len(whole) > len(part)})
        own.inputs = joined
        new = {id(tensor): self._like(values, tensor) for tensor, values in zip(inputs, joined, strict=True)}
        return private.TREE_MAP(lambda leaf: new.get(id(leaf), leaf), call)

    def target(self, tensor: Any) -> Any:
        if not self._is_replaced:
            return tensor
        if not tensor.ndim:
            # It may have been counted from the labels that we replace.
            self._joiner.has_guessed |= self._states is None
            return tensor
        at, self._targets = self._targets, self._targets + 1
        joined = _joined([copy_of(tensor)], self._pieces, lambda each: each.targets[at : at + 1])
        if joined is None:
            raise CannotRepeat(_OTHER_DATA)
        return self._like(joined[0], tensor)

    def cut(self, whole: int, part: int) -> None:
        # The project may cut at a length that it took from its own, smaller batch.
        self._joiner.has_guessed |= self._is_replaced

    def drawn(self, tensor: Any) -> None:
        at = len(self.step.passes[-1].draws)
        super().drawn(tensor)
        joined = _joined([copy_of(tensor)], self._pieces, lambda each: each.draws[at : at + 1])
        if joined is None or joined[0].shape != tensor.shape:
            raise CannotRepeat("the model draws random numbers that are not one for each sample")
        tensor.data.copy_(self._like(joined[0], tensor))

    def backward(self, roots: list[Any]) -> None:
        self._end_pass()
        super().backward(roots)

    def _end_pass(self) -> None:
        if self._is_replaced and any(len(each.targets) != self._targets for each in self._pieces):
            raise CannotRepeat(_OTHER_DATA)
        self._pieces, self._is_replaced, self._targets = (), False, 0

    def sketches(self, tensors: Mapping[str, Any]) -> dict[int, Sketches]:
        return self._shares.sketches(tensors)

    def before_update(self, optimizer: Any) -> None:
        """Takes the ranks' learning rate and momentum, which may follow their number on purpose."""
        if self._at >= len(self._steps):
            self.session.end()
        groups, settings = optimizer.param_groups, self._steps[self._at][0].settings
        self._own_settings = []
        for group, theirs in zip(groups, settings, strict=True) if len(groups) == len(settings) else ():
            self._own_settings.append({key: group[key] for key in theirs if key in group})
            group.update(theirs)
        super().before_update(optimizer)

    def after_update(self, optimizer: Any, follows_a_metric: bool) -> None:
        super().after_update(optimizer, follows_a_metric)
        for group, own_settings in zip(optimizer.param_groups, self._own_settings, strict=False):
            group.update(own_settings)

    def compare(self, optimizer: Any, number: int, rates: tuple[float, ...]) -> None:
        theirs = [each for own in self._ranks_passes(self._at) for each in own]
        first = sum(map(len, self._ranks_passes(0)))
        if number != self._steps[self._at][0].optimizer:
            raise CannotRepeat("one device steps its optimizers in another order")
        if self.step.skipped != self._steps[self._at][0].skipped:
            raise CannotRepeat("on one device the GradScaler skips other steps")
        # At the end of an epoch the ranks may have made a step of fewer batches.
        if len(theirs) * self._pace.passes[0] != first * len(self.step.passes):
            raise CannotRepeat("one device cuts the data into other steps")
        own = [values for each in self.step.passes for values in each.inputs]
        fed = [values for each in theirs for values in each.inputs]
        # A further optimizer's step may have no pass of its own.
        is_equal = bool(own or first) and elements(own) == elements(fed)
        if not is_equal and (self._is_unverified or not (own or self._states)):
            raise CannotRepeat(_OTHER_DATA)
        has_guessed = self._joiner.has_guessed or self._shares.has_guessed
        self.setup = replace(self.setup, growth=self._joiner.growth, has_guessed=has_guessed)
        if self._fractions_vary() and _fractions(theirs) != _fractions(self.step.passes):
            self.setup = replace(self.setup, has_other_fractions=True)
        self._is_unverified = False
        super().compare(optimizer, number, rates)
        self._at += 1
        if self._at == len(self._steps):
            self.session.end()

    def _fractions_vary(self) -> bool:
        """Whether a rank's change between steps. A constant one that follows the count may be the fault."""
        return len({_fractions(step[0].passes) for step in self._steps if step[0].passes}) > 1


def _fractions(passes: Sequence[SavedPass]) -> frozenset[float]:
    return frozenset(value for each in passes for value in each.fractions)


def _only(kind: type[_T], records: Sequence[object]) -> list[_T]:
    return [each for each in records if isinstance(each, kind)]


def _distinct(ranks: list[_T], key: Callable[[_T], list[int]]) -> list[_T]:
    """The ranks of a tensor or pipeline group have the same data, which counts once."""
    return [*{tuple(key(each)): each for each in ranks}.values()]


def _joined(
    own: list[Any], passes: Sequence[SavedPass], read: Callable[[SavedPass], list[Any]]
) -> list[Any] | None:
    """Joins each of the ranks' arrays along the batch's axis. Gives None if they do not fit our own."""
    import numpy

    ranks = [*map(read, passes)]
    if not ranks or any(len(each) != len(own) for each in ranks):
        return None
    columns = [*zip(own, *ranks, strict=True)]
    differ = [any(not numpy.array_equal(parts[0], each) for each in parts[1:]) for _, *parts in columns]
    sizes = {column[1].shape[:1] for column, differs in zip(columns, differ, strict=True) if differs}
    found = []
    for (mine, *parts), differs in zip(columns, differ, strict=True):
        if not differs and mine.shape == parts[0].shape and mine.shape[:1] not in sizes:
            # Positions, masks and the weights of classes are no samples.
            found.append(parts[0])
        elif mine.ndim and all(each.shape[1:] == mine.shape[1:] for each in parts):
            views = zip(*map(_views, parts, passes), strict=True) if _are_cut_alike(passes) else [parts]
            found.append(numpy.concatenate([each for view in views for each in view]))
        else:
            return None
    return found


def _are_cut_alike(passes: Sequence[SavedPass]) -> bool:
    return len({(each.views, each.inputs[0].shape[:1]) for each in passes}) == 1


def _views(values: Any, own: SavedPass) -> list[Any]:
    """What meets the result only after the cut belongs to one view."""
    is_whole = values.shape[:1] == own.inputs[0].shape[:1]
    return [*sys.modules["numpy"].split(values, own.views if is_whole else 1)]


def _random_states() -> list[str | None]:
    devices = getattr(sys.modules["torch"].cuda, "default_generators", ())
    return [generator_state(each) for each in (*global_generators(), *devices)]


def _disturb(weights: Sequence[Any]) -> None:
    """Shows what rounding changes, and what random numbers do that the ranks did not give us."""
    torch = sys.modules["torch"]
    for each in (local_part(each).data for each in weights):
        each.copy_(torch.nextafter(each, each * torch.empty_like(each).uniform_(0, 2)))
    _seed_anew()


def _seed_anew() -> None:
    sys.modules["torch"].manual_seed(seed := random.SystemRandom().getrandbits(31))
    sys.modules["numpy"].random.seed(seed)
    random.seed(seed)
