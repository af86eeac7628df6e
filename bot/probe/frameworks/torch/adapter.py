"""Simulates PyTorch's CUDA devices and watches its ranks; on real GPUs, reads back what it has."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...errors import keep_sizes, sizes_in_frames
from ...patching import around
from ...protocol import LIFTED, Capability, Outcome, Raised
from ..interface import Adapter, Framework
from . import private
from .collectives import Collectives
from .cuda.limits import why_gpu_is_needed
from .cuda.simulation import Cuda
from .groups import Groups
from .lifting import Lifting
from .real_gpus import RealGpus
from .record.recorder import RankRecorder
from .saving import watch_saving
from .training.hooks import TrainingHooks

if TYPE_CHECKING:
    from ...instruments import Instruments
    from ...record.recorder import Recorder
    from ...script.progress import Progress


class TorchAdapter(Adapter):
    private = private

    def __init__(self, framework: Framework, instruments: Instruments) -> None:
        job, channel = instruments.job, instruments.channel
        # A test that starts its own ranks is shown the devices of all hosts, so that it starts enough.
        count = job.count if instruments.spawned else job.local_count
        self._cuda = Cuda(count, channel, instruments.count_queries) if job.simulate_gpus else None
        if self._cuda and (spawned := instruments.spawned) and job.hosts > 1:
            self._cuda.devices.on_own_host = lambda: None if spawned.rank is None else job.local_count
        self._real = None if job.on_cpu else RealGpus()
        self._groups = Groups(instruments.project, instruments.monitor, instruments.ports, self._cuda)
        self._collectives = Collectives(channel, instruments.monitor, self._groups, self._cuda)
        is_lifted = job.launch in LIFTED and not instruments.is_child
        self._lifting = Lifting(job, channel) if is_lifted else None
        if self._cuda:
            start_again = partial(instruments.give_up_preload, {})
            instruments.on_becoming_child.append(partial(self._cuda.devices.inherit, start_again))
        super().__init__(framework, instruments)

    def report(self, self_tested: bool = False) -> None:
        # `import torch` does not load it.
        with suppress(ImportError):
            __import__(private.DEVICE_CONTEXT.module)
        super().report(self_tested)

    def group_size(self, value: Any) -> int:
        # `isinstance` would ask a proxy for its class, and so run the project's code.
        group = getattr(sys.modules.get("torch.distributed"), "ProcessGroup", ())
        return int(value.size()) if issubclass(type(value), group) else 0

    def install(self, torch: Any) -> None:
        # Half a simulation would give failures that no GPU has.
        if self.lacks(Capability.COUNT, Capability.RANKS):
            return
        if self._cuda:
            self._cuda.install(torch, self.instruments.imports)
        self._groups.install(torch)
        if self.instruments.job.on_cpu:
            self._collectives.install(torch)
        watch_saving(torch, self.instruments.channel, self.instruments.written)
        if self._lifting:
            self._lifting.install(torch)
        if self._cuda and self.instruments.job.training and not self.lacks(Capability.VALUES):
            training = TrainingHooks(self.instruments, self._cuda)
            training.install(torch)
            self._collectives.listeners.append(training.collective)
        # Its hook comes last, as it does not return from the last step.
        if progress := self.instruments.progress:
            _count_steps(progress)

        @around(torch.distributed, "destroy_process_group")
        def destroying(destroy: Any, *args: Any, **kwargs: Any) -> Any:
            """Reads the sizes of a passing exception while the group can still be asked for its own."""
            if error := sys.exc_info()[1]:
                keep_sizes(error, sizes_in_frames(error, self.instruments.project))
            return destroy(*args, **kwargs)

    def self_test(self, torch: Any) -> Iterator[tuple[Capability, Callable[[], bool]]]:
        count, dist = self.instruments.job.count, torch.distributed

        def devices_are_simulated() -> bool:
            last = torch.device("cuda", count - 1)
            made = torch.nn.Linear(1, 1).to(last)(torch.ones(1, device=last))
            return bool(torch.cuda.device_count() == count and made.device == last)

        def queries_are_noticed() -> bool:
            return self.notices(torch.cuda.device_count) and self.notices(lambda: torch.cuda.set_device(1))

        def collectives_are_seen() -> bool:
            seen, x = [], torch.ones(1, device="cuda")
            self._collectives.listeners.append(lambda op, call: seen.append(op))
            dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
            dist.all_reduce(x)
            dist.broadcast(x, 0)
            dist.all_gather_into_tensor(x.clone(), x)
            dist.barrier()
            is_nccl = [group.nccl for group in self._groups.by_name.values()] == [True]
            return is_nccl and seen == ["all_reduce", "broadcast", "all_gather", "barrier"]

        def values_and_models_are_seen() -> bool:
            seen: list[object] = []
            private.MODULE_CALL.around(lambda call, model, x: seen.extend(self.framework.to_numpy(x)))
            torch.nn.Identity()(torch.ones(1))
            return seen == [1] and isinstance(
                iter(torch.utils.data.DataLoader([1])), private.LOADER_ITERATOR.get()
            )

        if not self.lacks(Capability.COUNT, Capability.RANKS):
            yield Capability.COUNT, devices_are_simulated
            yield Capability.COUNT_QUERIES, queries_are_noticed
            yield Capability.RANKS, collectives_are_seen
            yield Capability.VALUES, values_and_models_are_seen

    def record(self, recorder: Recorder | None) -> None:
        ranks = RankRecorder(self.instruments, recorder)
        self._collectives.listeners.append(ranks.on_collective)
        self.instruments.imports.after(
            "torch", lambda torch: ranks.install(torch) if self._can_record else None
        )

    @property
    def _can_record(self) -> bool:
        return self.is_loaded and not self.lacks(Capability.COUNT, Capability.RANKS, Capability.VALUES)

    def set_count(self, count: int) -> None:
        if self._cuda:
            self._cuda.set_count(count)

    @property
    def has_devices(self) -> bool:
        if not self._cuda or not self._cuda.is_started:
            return False
        # Many modules ask what the GPU can do. A rank that inherits too much gives up the preload.
        return self._cuda.is_used or not self.instruments.is_preloaded

    def start(self) -> None:
        if self._cuda:
            self._cuda.invented, self._cuda.devices.binding.has_reported = None, False
        if self._real:
            self._real.launches = False
        if self._lifting:
            self._lifting.start()

    def finish(self, outcome: Outcome) -> Outcome:
        if self._lifting:
            outcome = replace(outcome, weights=sum(self._lifting.weights.values()))
        if self._real and (backend := self._real.backend(beside_another=bool(outcome.backends))):
            return replace(outcome, backends=(*outcome.backends, backend))
        return replace(outcome, simulated="torch") if self._cuda and self._cuda.placement else outcome

    def explain(self, error: BaseException, raised: Raised) -> Raised:
        if not self._cuda or not self._cuda.is_started:
            return raised
        return replace(
            raised, needs_gpu=why_gpu_is_needed(error, self.instruments.project, self._cuda.invented)
        )


def _count_steps(progress: Progress) -> None:
    """One optimizer may step others, and the script is stopped only when it has returned."""
    hooks, stepping = import_module("torch.optim.optimizer"), list[object]()

    def stepped(optimizer: object, *call: object) -> None:
        del stepping[-1:]
        if not stepping:
            progress.stepped(id(optimizer))

    hooks.register_optimizer_step_pre_hook(lambda optimizer, *call: stepping.append(optimizer))
    hooks.register_optimizer_step_post_hook(stepped)
