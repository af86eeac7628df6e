"""Follows one rank's training loop: its batches, passes, gradients and updates."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from .... import arrays, names
from ....protocol import Location, Locations, Setup, Sketches, Step
from ....record.contents import digest
from ....training.session import MAX_UPDATES, Session
from ....training.sketch import name_of
from .. import private
from ..record.shards import is_dtensor
from .batches import arrays_in, is_tensor, plain
from .steady import unsteady_modules
from .tensors import copy_of, is_data, samples, sketch_of
from .weights import Weights, described, save

MAX_FROZEN = 8
# Adam and clipping undo a positive factor, and -1 would cancel in the mean of two ranks.
OTHER_GRADIENT = -0.5
DRAWS = re.compile(r"rand|bernoulli|multinomial|poisson|gumbel|^(normal|uniform|exponential)_?$")
_PRODUCTS = re.compile(r"matmul|mm$|einsum|cdist|cosine_similarity")


@dataclass(frozen=True)
class SavedBatch:
    loader: str
    batch: Any


@dataclass
class SavedPass:
    """The data that met the weights in one forward pass."""

    # The model's arguments, the numbers drawn within it, and what its result was then combined with.
    inputs: list[Any]
    draws: list[Any] = field(default_factory=list)
    targets: list[Any] = field(default_factory=list)
    # The equal parts that its result is cut into, such as two views of each sample, or chosen and rejected.
    views: int = 1
    # The fractions that its result is combined with, such as the weight of a term of the loss.
    fractions: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class SavedStep:
    optimizer: int
    # For each group of parameters, what a schedule may have set.
    settings: list[dict[str, object]]
    loader: str
    batches: int
    passes: list[SavedPass]
    skipped: int


@dataclass
class OpenStep:
    """What has happened since the last update."""

    passes: list[SavedPass] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    samples: list[int] = field(default_factory=list)
    is_summed: bool = False
    # How often a GradScaler was asked to step. It skips a step whose gradient has overflowed.
    attempts: int = 0
    batches: dict[str, int] = field(default_factory=dict)
    loaded: int = 0
    frames: Locations = ()
    forward: Locations = ()
    clip: Location | None = None
    epsilon: float = 2.0**-23
    # By rank.
    before: dict[int, Sketches] = field(default_factory=dict)
    unclipped: dict[int, Sketches] = field(default_factory=dict)
    state: Sketches = field(default_factory=dict)

    @property
    def skipped(self) -> int:
        return max(0, self.attempts - 1)


@dataclass
class Epoch:
    """One pass over a loader."""

    loader: str
    place: Location | None
    is_tests: bool
    batch_size: int | None
    first: str = ""
    has_trained: bool = False


class Loop:
    def __init__(self, session: Session) -> None:
        self.session, self.weights, self.step = session, Weights(), OpenStep()
        self.setup = Setup(weights={}, is_unequal=session.job.is_unequal)
        self.updates = 0
        # From a forward pass to its backward pass.
        self.open_pass: SavedPass | None = None
        self._models: dict[int, tuple[Any, list[Any]]] = {}
        self._optimizers: list[int] = []
        self._epoch: Epoch | None = None
        # The last update's optimizer, and what another one's step would share with it.
        self._last = 0, OpenStep()
        # Those of the last forward pass. They count once a backward pass follows.
        self._samples: list[int] = []
        self._has_communicated = self._splits_samples = False

    @property
    def is_comparing(self) -> bool:
        return self.updates < self.session.steps

    def batch(self, epoch: Epoch, batch: Any) -> Any:
        self._epoch = epoch
        self.step.batches[epoch.loader] = self.step.batches.get(epoch.loader, 0) + 1
        is_saved = self.is_comparing and self.session.leaves_files and self.setup.loader in ("", epoch.loader)
        copied = plain(batch) if self.is_comparing or not epoch.first else None
        self.step.loaded += (rows := samples(arrays_in(copied)))
        epoch.first = epoch.first or str(rows)
        if is_saved:
            self.session.write(SavedBatch(epoch.loader, copied))
        return batch

    def forward(self, model: Any, call: Any) -> Any:
        """Is given the whole model, and the arguments of its outermost call, which it may replace."""
        if id(model) not in self._models and self.is_comparing:
            self._models[id(model)] = model, unsteady_modules(model)
            self._note_wrappers(model)
            self.begin_with(self.weights.add_model(model), is_early=True)
        for module in self._models.get(id(model), (None, []))[1]:
            module.training &= not self.session.job.is_steady
            self.note_unsteady(module.training)
        inputs = [each for each in private.TREE_LEAVES(call) if is_data(each)]
        if not (inputs and sys.modules["torch"].is_grad_enabled()):
            return call
        self._samples = self.session.digests(map(copy_of, inputs))
        if not self.is_comparing:
            return call
        self.open_pass = SavedPass([*map(copy_of, inputs)])
        self.step.passes.append(self.open_pass)
        self.step.forward = self.step.forward or self.session.project.stack()
        return self.feed(call, inputs)

    def begin_with(self, tensors: Mapping[str, Any], is_early: bool) -> None:
        """`is_early`: they have not been used yet."""
        for name, tensor in tensors.items() if self.session.leaves_files else ():
            save(self.session, name, tensor)

    def feed(self, call: Any, inputs: list[Any]) -> Any:
        return call

    def target(self, tensor: Any) -> Any:
        """Is given data that the project combines with a model's result."""
        if self.open_pass and self.session.leaves_files and tensor.ndim:
            self.open_pass.targets.append(copy_of(tensor))
        return tensor

    def number(self, value: float) -> None:
        """Is given a number that the project combines with a model's result. A whole one may be a count."""
        if self.open_pass and not value.is_integer():
            self.open_pass.fractions.append(float(value))

    def cut(self, whole: int, part: int) -> None:
        """Is given the lengths when the project takes a model's result apart along the batch."""
        own = self.open_pass
        if own and own.views == 1 and own.inputs[0].shape[:1] == (whole,) and part and not whole % part:
            own.views = whole // part

    def computed(self, name: str, reduction: object, result: Any, in_model: bool) -> None:
        if result.requires_grad:
            if not result.ndim and (found := re.search("sum|mean|div", f"{name} {reduction}")):
                self.step.is_summed = found[0] == "sum"
            if result.element_size() < 4:
                self.step.epsilon = max(self.step.epsilon, arrays.roundoff(str(result.dtype)))
            if result.ndim == 2 and result.shape[0] == result.shape[1] and _PRODUCTS.search(name):
                self.setup = replace(self.setup, squares=self.setup.squares | {len(result)})
        if in_model and DRAWS.search(name):
            self.drawn(result)

    def drawn(self, tensor: Any) -> None:
        if self.open_pass:
            self.open_pass.draws.append(copy_of(tensor))

    def note_unsteady(self, is_unsteady: bool) -> None:
        if is_unsteady and self.setup.is_steady:
            self.setup = replace(self.setup, is_steady=False)

    def collective(self, op: str, call: object, in_model: bool) -> None:
        # Gradients may be sent in half precision, which one device has no need of.
        types = (str(each.dtype) for each in private.TREE_LEAVES(call) if is_tensor(each))
        self.step.epsilon = max([self.step.epsilon, *map(arrays.roundoff, types)])
        self._has_communicated |= bool(self.step.passes)
        # Ranks that share out a sequence within the model are all given the whole of it.
        self._splits_samples |= in_model and op not in ("broadcast", "barrier")

    def backward(self, roots: list[Any]) -> None:
        self.step.samples += self._samples
        self.open_pass, self._samples = None, []
        if not self.is_comparing:
            return
        for each in roots if self.setup.is_unequal and self.session.rank % 2 else ():
            each.register_hook(lambda gradient: gradient * OTHER_GRADIENT)
        self.step.losses += [copy_of(each).item() for each in roots if each.numel() == 1]
        # What was clipped before may have been dropped.
        self.step.frames, self.step.clip, self.step.unclipped = self.session.project.stack(), None, {}
        if not self.updates and not self.setup.loader and self._epoch:
            self.setup = replace(self.setup, loader=self._epoch.loader)

    def clipping(self) -> None:
        if self.is_comparing and not self.step.clip:
            self.step.clip = next(reversed(self.session.project.stack()), None)
            self.step.unclipped = self.sketches(_gradients(self.weights.tensors))

    def attempt(self) -> None:
        self.step.attempts += 1

    def sketches(self, tensors: Mapping[str, Any]) -> dict[int, Sketches]:
        return {self.session.rank: {name: sketch_of(each) for name, each in tensors.items()}}

    def before_update(self, optimizer: Any) -> None:
        if id(optimizer) not in self._optimizers:
            self._optimizers.append(id(optimizer))
        step, (stepped, last) = self.step, self._last
        # One backward pass may serve several optimizers.
        if not step.frames and stepped != id(optimizer):
            step.frames, step.forward, step.epsilon = last.frames, last.forward, last.epsilon
        if self.is_comparing and step.frames:
            self._read_before(optimizer)

    def after_backward(self, optimizer: Any) -> None:
        """Is called if the backward pass runs in the closure of this optimizer's step."""
        if self.is_comparing:
            self._read_before(optimizer)

    def _read_before(self, optimizer: Any) -> None:
        if self.step.before:
            return
        loose = ((f"parameter {at}", each) for at, each in enumerate(_parameters(optimizer)))
        self.begin_with(self.weights.add(loose), is_early=False)
        self.step.before = self.sketches(trained := self._trained(optimizer))
        for name, parameter in trained.items() if self.session.is_resumed and not self.updates else ():
            state = optimizer.state.get(parameter, {}).items()
            self.step.state |= {
                f"{key} of {name}": sketch_of(each) for key, each in state if hasattr(each, "shape")
            }

    def _trained(self, optimizer: Any) -> dict[str, Any]:
        return {self.weights.name(each): each for each in _parameters(optimizer) if each.requires_grad}

    def after_update(self, optimizer: Any, follows_a_metric: bool) -> None:
        # A GradScaler leaves it to a fused optimizer to skip the step.
        if getattr(optimizer, "found_inf", False):
            self.step.before = {}
            return
        step, number, epoch = self.step, self._optimizers.index(id(optimizer)), self._epoch
        rates = tuple(float(group.get("lr") or 0) for group in optimizer.param_groups)
        if self.is_comparing and step.before:
            self.setup = replace(self.setup, follows_a_metric=follows_a_metric)
            self.compare(optimizer, number, rates)
        is_new = epoch and epoch.place and epoch.loader == self.setup.loader and not epoch.has_trained
        # Another optimizer may belong to another run.
        if not number and self.updates < MAX_UPDATES and not self.session.pace:
            begun = (epoch.first, epoch.place) if is_new and epoch and epoch.place else None
            self.session.send(None, None, rate=rates[0], epoch=begun)
        if epoch:
            epoch.has_trained = True
        self.session.send_samples(step.samples)
        self._last = id(optimizer), OpenStep(frames=step.frames, forward=step.forward, epsilon=step.epsilon)
        self.step, self.updates = OpenStep(), self.updates + 1

    def compare(self, optimizer: Any, number: int, rates: tuple[float, ...]) -> None:
        step, trained, session = self.step, self._trained(optimizer), self.session
        loader = self.setup.loader
        batches = step.batches.get(loader, 0)
        if session.leaves_files:
            session.write(SavedStep(number, _settings(optimizer), loader, batches, step.passes, step.skipped))
        weights = self.setup.weights | {name: described(each) for name, each in trained.items()}
        is_tests = any(names.is_test_code(each.path) for each in step.forward)
        is_alone = self.setup.peers is None and (self._splits_samples or not self._has_communicated)
        self.setup = replace(
            self.setup,
            weights=weights,
            frozen=self.setup.frozen if self.updates else _frozen(self.weights.tensors),
            has_test_data=self._epoch.is_tests if self._epoch and loader else is_tests,
        )
        gradient, after = self.sketches(_gradients(trained)), self.sketches(trained)
        size = sum(values.size for each in step.passes for values in each.inputs)
        data = digest(samples(each.inputs) for each in step.passes) if size else ""
        rows = {values.shape[:1] for each in step.passes for values in each.inputs[:1]}
        random = (
            digest([sys.modules["torch"].get_rng_state().numpy().tobytes()]) if session.is_resumed else ""
        )
        for rank, before in step.before.items():
            sent = Step(
                frames=step.frames,
                forward=step.forward,
                clip=step.clip,
                optimizer=number,
                is_adaptive=not isinstance(optimizer, sys.modules["torch"].optim.SGD),
                rates=rates,
                epsilon=step.epsilon,
                losses=tuple(step.losses),
                is_summed=step.is_summed,
                batches=batches,
                passes=len(step.passes),
                data=data,
                elements=size,
                loaded=digest([step.loaded]),
                has_one_sample=rows == {(1,)},
                before=before,
                unclipped={
                    name: each for name, each in step.unclipped.get(rank, {}).items() if name in before
                },
                gradient=gradient.get(rank, {}),
                after=after[rank],
                state=step.state,
                random=random,
            )
            session.send(sent, replace(self.setup, peers=()) if is_alone else self.setup, rank)

    def _note_wrappers(self, model: Any) -> None:
        kinds = {cls.__name__ for each in model.modules() for cls in type(each).__mro__}
        peers = self.setup.peers
        sharded = next(filter(is_dtensor, model.parameters()), None)
        if "FSDPModule" in kinds and sharded is not None:
            # FSDP puts its own axis first.
            mesh = sharded.device_mesh
            peers = tuple(mesh.mesh[(slice(None), *mesh.get_coordinate()[1:])].tolist())
        elif "FullyShardedDataParallel" in kinds and sharded is None:
            peers = tuple(range(self.session.size))
        is_replicated = self.setup.is_replicated or "DistributedDataParallel" in kinds
        self.setup = replace(self.setup, peers=peers, is_replicated=is_replicated)


def _parameters(optimizer: Any) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _frozen(tensors: Mapping[str, Any]) -> dict[str, tuple[tuple[int, ...], str]]:
    """Two ranks that made a model with other seeds differ in its first parameters already."""
    parameter = sys.modules["torch"].nn.Parameter
    whole = ((name, each) for name, each in tensors.items() if type(each) is parameter and not each.is_meta)
    # FSDP frees the storage of what it has gathered.
    found = ((name, each) for name, each in whole if each.grad is None and each.untyped_storage().size())
    return {name: (tuple(each.shape), name_of(sketch_of(each))) for name, each in islice(found, MAX_FROZEN)}


def _gradients(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out a DTensor that is yet to be summed or moved, as reading it would take a collective."""
    found = {name: each.grad for name, each in tensors.items() if each.is_leaf and each.grad is not None}
    placed = ((name, each, getattr(each, "placements", None)) for name, each in found.items())
    return {name: each for name, each, at in placed if at == getattr(tensors[name], "placements", None)}


def _settings(optimizer: Any) -> list[dict[str, object]]:
    def number(value: Any) -> object:
        return tuple(map(float, value)) if isinstance(value, (tuple, list)) else float(value)

    scheduled = ("lr", "momentum", "betas", "weight_decay")
    groups = optimizer.param_groups
    return [{key: number(each[key]) for key in scheduled if each.get(key) is not None} for each in groups]
