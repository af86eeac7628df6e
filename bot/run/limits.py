"""Failures that say something about this host or the simulation, and nothing about the change."""

import re

from bot.model import Status
from bot.run.results import Result

_NEEDS_GPU = re.compile(
    "|".join(
        [
            r"not supported (by|on) (the )?(XLA:)?CPU",
            r"not found for platform cpu",
            r"not (implemented|supported) (on|for) '?(the )?CPU",
            r"only (implemented|supported|available) (on|for) (the )?(GPU|TPU|CUDA)",
            r"Only interpret mode is supported on CPU",
            r"Unknown backend:? '?(gpu|cuda|rocm|tpu)",
            r"No (FFI handler|registered implementation) .* (platform )?Host",
            r"cuDNN is not detected",
            r"not compiled with CUDA",
            r"doesn't have NCCL built in",
            r"ProcessGroupNCCL is only supported with GPUs",
            r"no NVIDIA driver",
            r"No such file or directory: '(nvidia-smi|nvcc)'",
            r"No (CUDA|HIP) GPUs are available",
            # Triton's, which PyTorch's CUDA build installs.
            r"\b0 active drivers|libcuda\.so cannot found",
        ]
    ),
    re.IGNORECASE,
)
_NEEDS_HOSTS = re.compile(r"jax\.distributed\.initialize|coordinator_address should be defined")
_PORT_TAKEN = re.compile(r"address already in use", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(r"^MemoryError|RESOURCE_EXHAUSTED|can't allocate memory")
_PLUGIN_TIMEOUT = re.compile(r"^Failed: Timeout \(?>")


def interpret(result: Result, count: int) -> Result:
    def instead(status: Status, why: str, gap: bool = False) -> Result:
        return result.model_copy(update={"status": status, "why": why, "gap": gap})

    if result.devices not in (None, count):
        return instead(Status.NOT_RUN, f"JAX had another count ({result.devices}) than was asked", gap=True)
    # Also as a hang: one rank is refused, and the others wait for it.
    if result.status.is_failure and result.failure and _PORT_TAKEN.search(result.failure.message):
        return instead(Status.NOT_RUN, f"a port was taken: {result.failure.summary}", gap=True)
    if result.status is not Status.FAILED or result.failure is None:
        return result
    summary = result.failure.summary
    if result.failure.type == "ModuleNotFoundError":
        return instead(Status.NOT_RUN, f"a dependency is missing: {result.failure.message}", gap=True)
    if result.failure.needs_gpu or _NEEDS_GPU.search(summary):
        return instead(Status.NEEDS_GPU, f"needs a GPU: {result.failure.needs_gpu or summary}")
    if _NEEDS_HOSTS.search(summary):
        return instead(Status.NOT_RUN, f"the sweep starts only one JAX process: {summary}", gap=True)
    if _OUT_OF_MEMORY.search(summary):
        return instead(Status.NOT_RUN, f"this host ran out of memory: {summary}", gap=True)
    if _PLUGIN_TIMEOUT.search(summary):
        return instead(Status.TIMED_OUT, summary)
    return result
