"""Notes what models, data loaders and optimizers do within a rank's spans."""

from collections.abc import Callable
from typing import Any

from .... import names
from ....patching import around
from ....record.summary import unordered_digest
from .. import private
from . import gradients, leaves
from .log import RankLog


class Training:
    def __init__(self, log: Callable[[], RankLog]) -> None:
        self._log = log
        self._depth = 0

    def install(self, torch: Any) -> None:
        self._torch = torch
        loading = private.LOADER_ITERATOR.get()
        for owner, name, advice in (
            (torch.nn.Module, private.MODULE_CALL.name, self._forward),
            (torch.autograd, "backward", self._backward),
            (loading, "__init__", self._open_loader),
            (loading, "__next__", self._next_batch),
            (torch.utils.data.DistributedSampler, "__iter__", self._sample),
        ):
            around(owner, name)(self._when_listening(advice))
        # `torch.optim` deletes the name of this module.
        __import__("torch.optim.optimizer", fromlist=["_"]).register_optimizer_step_pre_hook(self._step)

    def _when_listening(self, advice: Callable[..., Any]) -> Callable[..., Any]:
        is_compiling = self._torch.compiler.is_compiling

        def advise(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self._log().is_listening:
                return original(*args, **kwargs)
            return advice(self._log(), original, *args, **kwargs)

        return advise

    def _forward(self, log: RankLog, forward: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._depth:
            with log.unobserved(type(model).__name__, *log.spans):
                self._feed(log, model, (args, kwargs))
        self._depth += 1
        try:
            return forward(model, *args, **kwargs)
        finally:
            self._depth -= 1

    def _feed(self, log: RankLog, model: Any, batch: object) -> None:
        torch = self._torch
        if next(model.parameters(), None) is not None and torch.is_grad_enabled() and log.size:
            gradients.follow(log, model)
        fed = [each.span for each in log.models.values() if each.is_forwarded]
        if not (spans := [span for span in (*log.calls, *fed) if span.is_comparable]):
            return
        norms = (each for each in model.modules() if isinstance(each, private.BATCH_NORM.get()))
        if any(each.training or each.running_mean is None for each in norms):
            for span in spans:
                span.is_comparable = False
            return
        is_cast = torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu")
        tensors = private.TREE_LEAVES(batch)
        # What another model has computed differs in its rounding.
        held = log.read(*(("", t) for t in tensors if torch.is_tensor(t) and t.grad_fn is None))
        elements = sum(int(unordered_digest(array), 16) for array in held.data)
        size = sum(array.size for array in held.data)
        for span in spans:
            span.fed = (span.fed[0] + elements) % 2**64, span.fed[1] + size
            span.roundoff = max(span.roundoff, held.roundoff, 2.0**-8 * is_cast)

    def _backward(self, log: RankLog, backward: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._depth += 1
        try:
            backward(*args, **kwargs)
        finally:
            self._depth -= 1
        # Checkpointing runs one backward pass within another.
        if self._depth:
            return
        for span in log.calls:
            # How the data is cut into steps rightly depends on the count.
            span.backwards += 1
            span.is_comparable &= span.backwards == 1
        gradients.after_backward(log)
        leaves.send(log, args[:1])

    def _step(self, optimizer: Any, args: object, kwargs: object) -> None:
        if self._torch.compiler.is_compiling() or not (log := self._log()).is_listening:
            return
        gradients.send(log, is_final=True)
        for span in log.calls:
            span.hidden.append([group.get("lr") for group in optimizer.param_groups])
            span.adaptive |= names.is_adaptive_optimizer(type(optimizer).__name__)

    def _open_loader(self, log: RankLog, make: Any, batches: Any, loader: Any) -> None:
        calls = [span for span in log.calls if span.is_comparable]
        with log.unobserved("DataLoader", *calls):
            log.look_at_generators()
            source = log.read(("", loader)) if calls else None
            for span in calls if source else ():
                assert source
                span.take(source)
                span.unfinished, span.has_quota = span.unfinished + 1, False
                # What workers draw is out of sight.
                span.is_comparable &= not loader.num_workers
        make(batches, loader)
        # It has drawn a seed for its workers, even if it has none.
        with log.unobserved("DataLoader", *calls):
            log.look_at_generators(counts=False)

    def _next_batch(self, log: RankLog, take: Any, batches: Any) -> Any:
        try:
            return take(batches)
        except StopIteration:
            for span in log.calls:
                span.unfinished -= 1
            raise

    def _sample(self, log: RankLog, iterate: Any, sampler: Any) -> Any:
        for span in log.calls:
            span.is_comparable &= not sampler.drop_last
        return iterate(sampler)
