"""Gives JAX the job's number of CPU devices, whatever the project pinned, and reads the number back."""

from __future__ import annotations

import inspect
import linecache
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import FrameType
from typing import TYPE_CHECKING, Any

from ...patching import around
from ...project import is_ours, module_of
from ...protocol import Backend, Capability, Outcome
from ...record.functions import origin
from ...record.wrapping import is_compiled
from ..interface import Adapter, Framework
from . import COUNT_FLAG, flags_with, private
from .compile_cache import share_contexts, share_programs
from .draws import DrawWatcher, mapped_axes
from .host_copies import HostCopies
from .hosts import join_hosts
from .meshes import Widening, axes_in_reach
from .training.hooks import TrainingHooks

if TYPE_CHECKING:
    from ...instruments import Instruments
    from ...record.recorder import Recorder

_OF_THE_CPU = re.compile(r"""\b((local_)?(devices|device_count)\(|backend\s*=)\s*["']cpu["']""")
_QUERIES = ("devices", "local_devices", "device_count", "local_device_count")


class JaxAdapter(Adapter):
    private = private

    def __init__(self, framework: Framework, instruments: Instruments) -> None:
        self._count, self._detector = instruments.job.local_count, instruments.count_queries
        # A test's child process gets the count by XLA_FLAGS, and keeps a count that the test gives it.
        self._sets_count = instruments.job.on_cpu and (not instruments.is_child or bool(instruments.progress))
        self._count_pinned = self._platform_pinned = self._exported = self._platform_is_ours = False
        self._is_reading_back = False
        self._widening = Widening(instruments) if instruments.job.axis else None
        super().__init__(framework, instruments)
        if instruments.progress:
            instruments.imports.after("optax", self._count_updates)

    def install(self, jax: Any) -> None:
        # Bound now: a test may have it patched when the count is read back.
        self._devices = jax.devices
        if self.instruments.store and self.instruments.job.on_cpu:
            share_programs(self.instruments.store)
            share_contexts()
        if not self._sets_count:
            return
        # They also count the steps of a script that has no Optax, and show that a host waits in a call.
        wants_calls = self.instruments.job.training or self.instruments.progress or self.instruments.is_host
        if wants_calls and not self.lacks(Capability.VALUES):
            TrainingHooks(self.instruments).install(jax)
        private.START_BACKENDS.around(self._starting)
        # Older versions go by the flag alone.
        if "num_devices" in inspect.signature(private.MAKE_CPU_CLIENT.get(lambda: None)).parameters:
            private.MAKE_CPU_CLIENT.around(
                lambda make, *a, **kw: make(*a, **{**kw, "num_devices": self._count})
            )
        if not self.lacks(Capability.COUNT_QUERIES):
            self._watch_queries()
        if self.instruments.is_host:
            join_hosts(jax, self.instruments)
            HostCopies(self.instruments).install(jax)
        if self._widening:
            self._widening.install(jax)

    def _count_updates(self, optax: Any) -> None:
        @around(optax, "apply_updates")
        def updating(apply: Any, *args: Any, **kwargs: Any) -> Any:
            """Under `jit` this runs only once, so the compiled program calls back, on each device."""
            progress = self.instruments.progress
            assert progress
            jax, axes = self.framework.module, mapped_axes()
            devices = max(1, math.prod(axes.values()) // self.instruments.job.hosts)
            stepped = partial(progress.stepped, self.instruments.project.stack(), devices)
            if self.framework.is_tracing():
                # With no mapped axis, a program of several hosts calls back only on the first.
                progress.counts_for_all |= not axes and not all(
                    each.is_fully_addressable for each in jax.live_arrays()
                )
                jax.debug.callback(stepped)
            else:
                stepped()
            return apply(*args, **kwargs)

    def self_test(self, jax: Any) -> Iterator[tuple[Capability, Callable[[], bool]]]:
        def count_is_set_and_read_back() -> bool:
            jax.config.update("jax_platforms", "none")
            return not self.has_devices and jax.device_count() == self._count == self._backends()[0].count

        def queries_are_noticed() -> bool:
            return all(self.notices(getattr(jax, name)) for name in (*_QUERIES, "local_devices"))

        def tracing_is_seen() -> bool:
            seen = []
            mapped = jax.pmap(lambda x: seen.append((self.framework.is_tracing(), mapped_axes())), "i")
            jax.eval_shape(mapped, jax.ShapeDtypeStruct((self._count,), "float32"))
            return seen == [(True, {"i": self._count})] and not self.framework.is_tracing()

        def compiled_functions_are_found() -> bool:
            made = [transform(tracing_is_seen) for transform in (jax.jit, jax.pmap)]
            is_wrappable = all(inspect.isfunction(each) or is_compiled(each) for each in made)
            return is_wrappable and all(origin(each, lambda file: file == __file__) for each in made)

        yield Capability.COUNT, count_is_set_and_read_back
        yield Capability.COUNT_QUERIES, queries_are_noticed
        yield Capability.VALUES, tracing_is_seen
        yield Capability.VALUES, compiled_functions_are_found

    def record(self, recorder: Recorder | None) -> None:
        def watch(jax: Any) -> None:
            if recorder and self.is_loaded:
                recorder.wrapping.watch_transformations(jax, "jit", "pmap", "shard_map")
                if not hasattr(jax, "shard_map"):
                    recorder.wrapping.watch_transformations(
                        import_module("jax.experimental.shard_map"), "shard_map"
                    )
                DrawWatcher(recorder, self._count).install(jax)
                self.instruments.imports.after(
                    "flax.nnx", lambda nnx: recorder.wrapping.watch_transformations(nnx, "jit")
                )

        if recorder:
            recorder.before_first_test.append(lambda: self.instruments.imports.after("jax", watch))

    def set_count(self, count: int) -> None:
        self._count = count
        if self._exported:
            os.environ["XLA_FLAGS"] = flags_with(count, os.environ)

    @property
    def has_devices(self) -> bool:
        return bool(private.STARTED_BACKENDS.get())

    @property
    def pinned(self) -> bool:
        return self._count_pinned and self._platform_pinned

    def collected(self) -> None:
        """Notes the project's pins, then sets the variables that child processes and older JAX go by.

        The flag is the weakest of JAX's settings, so a test that starts a child with its own count gets it.
        """
        if self._exported or not self._sets_count:
            return
        self._exported, env = True, os.environ
        self._count_pinned |= bool(
            COUNT_FLAG.search(env.get("XLA_FLAGS", "")) or env.get("JAX_NUM_CPU_DEVICES")
        )
        self._platform_pinned |= "cpu" in (env.get("JAX_PLATFORMS"), env.get("JAX_PLATFORM_NAME"))
        self._platform_pinned |= env.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        self._platform_is_ours = "jax" not in sys.modules
        self.set_count(self._count)
        env["JAX_PLATFORMS"] = "cpu"
        env.pop("JAX_NUM_CPU_DEVICES", None)

    def start(self) -> None:
        if self._widening:
            self._widening.start()

    def mesh_axes(self, values: Iterable[object]) -> dict[str, int]:
        return axes_in_reach(self.framework.module, [*values]) if self.is_loaded else {}

    def finish(self, outcome: Outcome) -> Outcome:
        # A line that asks for the CPU's devices by name gets the pinned count on a GPU host too.
        frames, root = outcome.raised.frames[-1:] if outcome.raised else (), self.instruments.job.root
        lines = (linecache.getline(os.path.join(root, at.path), at.line) for at in frames)
        # A fixture or `setUpModule` may have put its own count in the place of ours.
        flag = COUNT_FLAG.search(os.environ.get("XLA_FLAGS", ""))
        has_count = self._count_pinned or bool(flag and not flag[0].endswith(f"={self._count}"))
        pinned = outcome.pinned or self.pinned or (has_count and any(map(_OF_THE_CPU.search, lines)))
        return replace(outcome, pinned=pinned, backends=(*outcome.backends, *self._backends()))

    def _backends(self) -> list[Backend]:
        """Reads back the platform and the count, if something has started the backend."""
        if not self.is_loaded or not self.has_devices:
            return []
        self._is_reading_back = True
        try:
            devices = self._devices()
            # The client's own `platform` is "gpu" for both vendors.
            names = (
                name for name, each in private.STARTED_BACKENDS.get().items() if each is devices[0].client
            )
            return [Backend("jax", next(names, devices[0].platform), len(devices))]
        except Exception as error:
            self._broken[f"`jax.devices()` raised {type(error).__name__}"] = Capability.COUNT
            return []
        finally:
            self._is_reading_back = False

    def _starting(self, start: Any) -> Any:
        """Notes what the project has configured, and chooses the CPU, before the backends start."""
        if not self.has_devices and not self.lacks(Capability.COUNT):
            self._detector.before_learning()
            self.collected()
            config = self.framework.module.config
            settings = config.values
            self._count_pinned |= settings.get("jax_num_cpu_devices", -1) > 0
            self._platform_pinned |= settings.get("jax_platform_name") == "cpu"
            self._platform_pinned |= not self._platform_is_ours and settings["jax_platforms"] == "cpu"
            config.update("jax_platforms", "cpu")
            # XLA has a thread for each core or device. With fewer than two for each device, a long queue of
            # collectives that nobody has waited for takes them all, and never ends.
            if self._count > 1 and sys.platform == "linux" and len(os.sched_getaffinity(0)) < 2 * self._count:
                os.putenv("PJRT_NPROC", str(2 * self._count))
            self._platform_is_ours = True
        return start()

    def _watch_queries(self) -> None:
        remembering = private.LOCAL_DEVICES.get()
        around(private.CLIENT.get(), *_QUERIES)(self._querying)
        private.CLIENT_ALL_DEVICES.around(self._querying)
        private.LOCAL_DEVICES.around(self._querying)
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "jax" and vars(module).get("local_devices") is remembering:
                vars(module)["local_devices"] = private.LOCAL_DEVICES.get()

    def _querying(self, query: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._detector.was_asked and not self._is_reading_back:
            frame, entry, bridge = sys._getframe(), _QUERIES[0], private.LOCAL_DEVICES.module
            while frame.f_back and (is_ours(frame) or module_of(frame) in (bridge, private.CACHES)):
                entry = frame.f_code.co_name if module_of(frame) == bridge else entry
                frame = frame.f_back
            # The bridge's other functions start the backend, or count processes.
            if entry in _QUERIES and not _checks_one_replica(frame):
                self._detector.queried(frame)
        return query(*args, **kwargs)


def _checks_one_replica(frame: FrameType) -> bool:
    """Older versions make sure, for each program, that there is a device for each of its replicas."""
    return module_of(frame) == private.LOWERING and frame.f_locals.get(private.REPLICAS) == 1
