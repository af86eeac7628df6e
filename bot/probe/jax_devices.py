"""Gives JAX the job's number of CPU devices, whatever the project pinned, and reads the number back."""

from __future__ import annotations

import inspect
import os
import re
import sys
from typing import Any

from .cuda.sight import is_ours, module_of
from .imports import Imports
from .patching import around
from .reach import Reach

COUNT_FLAG = re.compile(r"--xla_force_host_platform_device_count[= ]\d+")
_OF_THE_CPU = re.compile(r"""\b(local_)?(devices|device_count)\(\s*(backend\s*=\s*)?["']cpu["']""")
_BRIDGE = "jax._src.xla_bridge"
_QUESTIONS = ("devices", "local_devices", "device_count", "local_device_count")


class JaxDevices:
    def __init__(self, count: int, imports: Imports, reach: Reach) -> None:
        self._count, self._reach = count, reach
        self._count_pinned = self._platform_pinned = False
        self._exported = self._platform_is_ours = False
        imports.after("jaxlib.xla_client", self._hook_client)
        imports.after(_BRIDGE, self._hook_backends)
        imports.after("jax", self._hook_questions)

    @property
    def pinned(self) -> bool:
        """Whether the project fixes both the CPU platform and a count, so that no host changes its count."""
        return self._count_pinned and self._platform_pinned

    def pins(self, line: str) -> bool:
        """Whether a line asks for the CPU's devices by name, whose pinned count holds on a GPU host too."""
        return self._count_pinned and bool(_OF_THE_CPU.search(line))

    def actual(self) -> int | None:
        """None until something has started the backend."""
        backend = getattr(sys.modules.get(_BRIDGE), "_default_backend", None)
        # Our own question is not the test's.
        return inspect.unwrap(type(backend).device_count)(backend) if backend else None

    def export(self) -> None:
        """Note the project's pins, then set the variables that child processes and older JAX go by.

        The flag is the weakest of JAX's settings, so a test that starts a child with its own count gets it.
        """
        if self._exported:
            return
        self._exported = True
        env = os.environ
        self._count_pinned |= bool(
            COUNT_FLAG.search(env.get("XLA_FLAGS", "")) or env.get("JAX_NUM_CPU_DEVICES")
        )
        self._platform_pinned |= "cpu" in (env.get("JAX_PLATFORMS"), env.get("JAX_PLATFORM_NAME"))
        self._platform_pinned |= env.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        self._platform_is_ours = "jax" not in sys.modules
        self.recount(self._count)
        env["JAX_PLATFORMS"] = "cpu"
        env.pop("JAX_NUM_CPU_DEVICES", None)

    def recount(self, count: int) -> None:
        self._count = count
        if self._exported:
            flags = COUNT_FLAG.sub("", os.environ.get("XLA_FLAGS", ""))
            os.environ["XLA_FLAGS"] = f"{flags} --xla_force_host_platform_device_count={count}".strip()

    def _hook_questions(self, jax: Any) -> None:
        """Every answer comes from the client, but one function remembers its own."""
        bridge: Any = sys.modules.get(_BRIDGE)
        if bridge is None:  # the project's own module of that name
            return
        remembering = bridge.local_devices
        try:
            around(sys.modules["jaxlib.xla_client"].Client, *_QUESTIONS)(self._asking)
        except (KeyError, AttributeError, TypeError):
            self._reach.give_up()
        around(bridge, "local_devices")(self._asking)
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "jax" and vars(module).get("local_devices") is remembering:
                vars(module)["local_devices"] = bridge.local_devices

    def _asking(self, ask: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._reach.has_met:
            frame, entry = sys._getframe(), _QUESTIONS[0]
            while frame.f_back and (is_ours(frame) or module_of(frame) in (_BRIDGE, "jax._src.util")):
                entry = frame.f_code.co_name if module_of(frame) == _BRIDGE else entry
                frame = frame.f_back
            # The bridge's other functions start the backend, or count processes.
            if entry in _QUESTIONS:
                self._reach.asked(frame)
        return ask(*args, **kwargs)

    def _hook_backends(self, bridge: Any) -> None:
        start = bridge.backends

        def backends() -> Any:
            if not bridge._backends:
                self._before_start(sys.modules["jax._src.config"].config)
            return start()

        bridge.backends = backends

    def _before_start(self, config: Any) -> None:
        self.export()
        settings = config.values
        self._count_pinned |= settings.get("jax_num_cpu_devices", -1) > 0
        self._platform_pinned |= settings.get("jax_platform_name") == "cpu"
        self._platform_pinned |= not self._platform_is_ours and settings["jax_platforms"] == "cpu"
        config.update("jax_platforms", "cpu")
        self._platform_is_ours = True

    def _hook_client(self, client: Any) -> None:
        make = client.make_cpu_client
        if "num_devices" not in inspect.signature(make).parameters:
            return

        # Changing `jax_num_cpu_devices` instead would make JAX refuse a project that repeats its pin.
        def make_cpu_client(*args: Any, **kwargs: Any) -> Any:
            return make(*args, **{**kwargs, "num_devices": self._count})

        client.make_cpu_client = make_cpu_client
