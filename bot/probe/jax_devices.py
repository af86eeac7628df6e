"""Gives JAX the job's number of CPU devices, whatever the project pinned, and reads the number back."""

from __future__ import annotations

import inspect
import os
import re
import sys
from typing import Any

from .imports import Imports

COUNT_FLAG = re.compile(r"--xla_force_host_platform_device_count[= ]\d+")
_BRIDGE = "jax._src.xla_bridge"


class JaxDevices:
    def __init__(self, count: int, imports: Imports) -> None:
        self._count = count
        self._count_pinned = self._platform_pinned = False
        self._exported = self._platform_is_ours = False
        imports.after("jaxlib.xla_client", self._hook_client)
        imports.after(_BRIDGE, self._hook_backends)

    @property
    def pinned(self) -> bool:
        """Whether the project fixes both the CPU platform and a count, so that no host changes its count."""
        return self._count_pinned and self._platform_pinned

    def actual(self) -> int | None:
        """None until something has started the backend."""
        backend = getattr(sys.modules.get(_BRIDGE), "_default_backend", None)
        return backend.device_count() if backend else None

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
        flags = COUNT_FLAG.sub("", env.get("XLA_FLAGS", ""))
        env["XLA_FLAGS"] = f"{flags} --xla_force_host_platform_device_count={self._count}".strip()
        env["JAX_PLATFORMS"] = "cpu"
        env.pop("JAX_NUM_CPU_DEVICES", None)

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
