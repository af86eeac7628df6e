"""Hooks models, loaders, backward passes and optimizers, once a process has made an optimizer."""

from __future__ import annotations

import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ....names import is_test_code
from ....patching import around
from ....project import module_of
from ....replay.lockdown import is_locked_down
from ....training.session import Session
from .. import private
from .batches import loader_name
from .loop import Epoch, Loop
from .repeat import Repeat
from .steady import without_dropout
from .weights import Parents

if TYPE_CHECKING:
    from ....instruments import Instruments
    from ..cuda.simulation import Cuda

_CLIPS = ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_")
_MADE_BY_TEST = "_ranksweep_made_by_test"


class TrainingHooks:
    def __init__(self, instruments: Instruments, cuda: Cuda) -> None:
        self._instruments, self._cuda, self._parents = instruments, cuda, Parents()
        self._loop: Loop | None = None
        self._key: object = None
        self._is_armed = self._is_busy = self._is_off = self._has_plateau = False
        # How deep it is in calls of modules, and in backward passes; the optimizers that are stepping.
        self._depth = self._backwards = 0
        self._stepping: list[Any] = []
        self._epochs: weakref.WeakKeyDictionary[Any, Epoch] = weakref.WeakKeyDictionary()

    def install(self, torch: Any) -> None:
        self._torch, optimizers = torch, import_module("torch.optim.optimizer")
        torch.nn.modules.module.register_module_module_registration_hook(self._parents.note)
        optimizers.register_optimizer_step_pre_hook(self._before_step)
        optimizers.register_optimizer_step_post_hook(self._after_step)
        # Projects import these by name.
        for owner in (torch.nn.utils, torch.nn.utils.clip_grad):
            around(owner, *_CLIPS)(self._clipping)
        around(torch.optim.Optimizer, "__init__")(self._making_optimizer)
        around(torch.optim.lr_scheduler.ReduceLROnPlateau, "__init__")(self._making_plateau)
        around(torch.amp.GradScaler, "step")(self._scaled_step)
        around(torch.utils.data.DataLoader, "__init__")(self._making_loader)
        around(private.LOADER_ITERATOR.get(), "__init__")(self._opening)
        private.LOADER_NEXT_INDEX.around(self._sampling)
        around(import_module("torch.distributed.algorithms.join").Join, "__exit__")(self._out_of_inputs)
        if (job := self._instruments.job.training) and job.paces is not None:
            for owner in (torch.distributed, torch.distributed.distributed_c10d):
                around(owner, "init_process_group")(self._joining)

    def _joining(self, join: Any, *args: Any, **kwargs: Any) -> Any:
        """A repeat ends its test, which so never comes to destroy its group."""
        if self._torch.distributed.is_initialized():
            self._torch.distributed.destroy_process_group()
        return join(*args, **kwargs)

    def _out_of_inputs(self, wait: Any, *args: Any) -> Any:
        """Under `Join` this rank sits out the others' last steps, so its next one is not theirs."""
        self._is_off |= bool(self._loop and not self._loop.session.pace)
        return wait(*args)

    def collective(self, op: str, call: object) -> None:
        self._tell(lambda loop: loop.collective(op, call, self._depth > 0 and not self._backwards))

    def _making_optimizer(self, make: Any, *args: Any, **kwargs: Any) -> None:
        if not self._is_armed:
            self._is_armed, self._cuda.tensors.watcher = True, self._operation
            private.MODULE_CALL.around(self._calling)
            around(self._torch.autograd, "backward")(self._backward)
            around(self._torch.autograd, "grad")(self._differentiating)
            around(private.LOADER_ITERATOR.get(), "__next__")(self._fetching)
        if (key := self._test_and_process) != self._key:
            self._key, self._loop, self._is_off, self._stepping = key, None, False, []
            self._has_plateau = False
        make(*args, **kwargs)

    def _making_plateau(self, make: Any, *args: Any, **kwargs: Any) -> None:
        self._has_plateau = True
        make(*args, **kwargs)

    @property
    def _test_and_process(self) -> object:
        return self._instruments.shared.test, os.getpid(), threading.get_ident()

    def _tell(self, act: Callable[[Loop], Any], default: Any = None) -> Any:
        """Does our own work: no hook or mode sees it, and its errors do not reach the project."""
        is_off = self._is_off or not self._instruments.job.training
        if is_off or self._is_busy or self._key != self._test_and_process:
            return default
        self._is_busy = True
        try:
            with private.NO_MODES(), private.NO_DISPATCH():
                self._loop = self._loop or self._new_loop()
                return act(self._loop)
        except Exception as error:
            self._is_off = True
            if loop := self._loop:
                loop.session.give_up(error, loop.setup, 0 if loop.session.pace else None)
            return default
        finally:
            self._is_busy = False

    def _new_loop(self) -> Loop:
        dist = self._torch.distributed
        rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        session = Session(self._instruments, rank, size)
        return Repeat(session, session.pace, self._like) if session.pace and size == 1 else Loop(session)

    def _like(self, values: Any, tensor: Any) -> Any:
        placement, made = self._cuda.placement, self._torch.tensor(values, dtype=tensor.dtype)
        return placement.put_beside(made, placement.index(tensor)) if placement else made

    def _making_loader(self, make: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        make(loader, *args, **kwargs)
        vars(loader)[_MADE_BY_TEST] = any(
            is_test_code(at.path) for at in self._instruments.project.stack()[-1:]
        )

    def _opening(self, make: Any, batches: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        place = next(reversed(self._instruments.project.stack()), None)
        # A subclass may not call `DataLoader.__init__`.
        is_tests = getattr(loader, _MADE_BY_TEST, not place or is_test_code(place.path))
        self._epochs[batches] = Epoch(
            loader_name(loader), place, is_tests, getattr(loader, "batch_size", None)
        )
        make(batches, loader, *args, **kwargs)

    def _sampling(self, take: Any, batches: Any) -> Any:
        """Notes the order by the samples' indices, as augmentation changes their values."""
        index, epoch = take(batches), self._epochs.get(batches)
        if epoch and not epoch.first and "None" not in (text := str(index)):
            epoch.first = text[:200]
        return index

    def _fetching(self, take: Any, batches: Any) -> Any:
        batch, epoch = take(batches), self._epochs.get(batches)
        return self._tell(lambda loop: loop.batch(epoch, batch), batch) if epoch else batch

    def _calling(self, call: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._key != self._test_and_process or self._backwards:
            return call(module, *args, **kwargs)
        # A module with no weights may be the loss. A subclass's `parameters` may give anything.
        if not self._depth and next(self._torch.nn.Module.parameters(module), None) is None:
            return call(module, *args, **kwargs)
        if not self._depth and not _is_dry_run():
            given = args, kwargs
            args, kwargs = self._tell(lambda loop: loop.forward(self._parents.top(module), given), given)
        self._depth += 1
        try:
            return call(module, *args, **kwargs)
        finally:
            self._depth -= 1

    def _operation(self, run: Callable[..., Any], func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        loop = self._loop
        if not loop or self._is_off or not (loop.open_pass or loop.session.job.is_steady):
            return run(func, args, kwargs)
        name, tensor = getattr(func, "__name__", ""), self._torch.Tensor
        if steady := without_dropout(name, args, kwargs):
            args, kwargs = steady if loop.session.job.is_steady else (args, kwargs)
            loop.note_unsteady(not loop.session.job.is_steady)
        if not loop.open_pass or name == "__get__":
            return run(func, args, kwargs)
        if not self._depth and name != "backward":
            args, kwargs = self._tell(lambda loop: _with_targets(loop, args, kwargs), (args, kwargs))
        result = run(func, args, kwargs)
        if not self._depth and _cuts_the_batch(name, args, kwargs):
            part = result if isinstance(result, tensor) else result[0]
            self._tell(lambda loop: loop.cut(len(args[0]), len(part)))
        # Trainers divide the loss by the number of passes, even if that is 1.
        is_by_one = "div" in name and any(type(each) is int and each == 1 for each in args[1:])
        if isinstance(result, tensor) and not is_by_one:
            self._tell(lambda loop: loop.computed(name, kwargs.get("reduction"), result, self._depth > 0))
        return result

    def _differentiating(self, grad: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """A gradient by the inputs, or one that goes into a loss, is part of the forward pass."""
        given = inputs if isinstance(inputs, (list, tuple)) else [inputs]
        if (
            args
            or kwargs.get("create_graph")
            or not any(type(each) is self._torch.nn.Parameter for each in given)
        ):
            return grad(outputs, inputs, *args, **kwargs)
        return self._backward(grad, outputs, inputs, **kwargs)

    def _backward(self, backward: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if is_locked_down():
            raise RuntimeError("DDP would wait for the group's threads, which a replay does not have")
        if not self._backwards:
            roots = [each for each in private.TREE_LEAVES(tensors) if isinstance(each, self._torch.Tensor)]
            self._tell(lambda loop: loop.backward(roots))
        self._backwards += 1
        try:
            result = backward(tensors, *args, **kwargs)
        finally:
            self._backwards -= 1
        if self._stepping and not self._backwards:
            self._tell(lambda loop: loop.after_backward(self._stepping[0]))
        return result

    def _clipping(self, clip: Any, *args: Any, **kwargs: Any) -> Any:
        self._tell(lambda loop: loop.clipping())
        return clip(*args, **kwargs)

    def _scaled_step(self, step: Any, *args: Any, **kwargs: Any) -> Any:
        self._tell(lambda loop: loop.attempt())
        return step(*args, **kwargs)

    def _before_step(self, optimizer: Any, args: object, kwargs: object) -> None:
        # One optimizer may step others.
        self._stepping.append(optimizer)
        if len(self._stepping) == 1:
            self._tell(lambda loop: loop.before_update(optimizer))

    def _after_step(self, optimizer: Any, args: object, kwargs: object) -> None:
        del self._stepping[-1:]
        if not self._stepping:
            self._tell(lambda loop: loop.after_update(optimizer, self._has_plateau))


def _with_targets(loop: Loop, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    tensor = sys.modules["torch"].Tensor
    if not any(isinstance(each, tensor) and each.requires_grad for each in (*args, *kwargs.values())):
        return args, kwargs

    def seen(value: Any) -> Any:
        if isinstance(value, float):
            loop.number(value)
        return loop.target(value) if type(value) is tensor and not value.requires_grad else value

    return tuple(map(seen, args)), {name: seen(each) for name, each in kwargs.items()}


def _cuts_the_batch(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if not args[1:] or not getattr(args[0], "requires_grad", False):
        return False
    if name == "__getitem__":
        return isinstance(args[1], slice) and args[1] != slice(None)
    return name in ("chunk", "split", "tensor_split") and (*args[2:], kwargs.get("dim", 0))[0] == 0


def _is_dry_run() -> bool:
    """Whether a pipeline stage is only finding out the shapes of its results."""
    frames = traceback.walk_stack(None) if private.PIPELINE_STAGE in sys.modules else ()
    return any(
        module_of(each) == private.PIPELINE_STAGE and "infer" in each.f_code.co_name for each, _ in frames
    )
