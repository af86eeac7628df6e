"""Recognises failures that come from a GPU host, and says what to do about each."""

import re
from dataclasses import replace

from bot.model import Status
from bot.run.results import RunResult

_MEMORY = (
    r"\b(CUDA|HIP)( error:| failure( \d+)?)? '?out of memory|(CUDA|HIP)_ERROR_OUT_OF_MEMORY"
    r"|hipErrorOutOfMemory|(BLAS|CUDNN)_STATUS_ALLOC_FAILED"
    r"|RESOURCE_EXHAUSTED: (Out of memory|Failed to allocate)"
)
SHARED_MEMORY = (
    r"shared memory segment /dev/shm|failed to extend /dev/shm|insufficient shared memory \(shm\)"
    r"|out of shared memory|unable to (write to file|allocate shared memory).{0,80}No space left"
)
_DRIVER = (
    r"driver on your system is too old|driver version is insufficient|Driver/library version mismatch"
    r"|unsupported display driver|forward compatibility was attempted|system not yet initialized"
    r"|uncorrectable (ECC|NVLink) error|busy or unavailable"
)
_ADVICE = {
    _MEMORY: "a GPU ran out of memory. End what else uses the runner's GPUs, or use a pool with larger ones",
    SHARED_MEMORY: "the runner's /dev/shm is too small. Give its container `--shm-size=8g` or `--ipc=host`",
    _DRIVER: "the runner's GPU or its driver is at fault. Check `nvidia-smi`, and that the driver is new "
    "enough for the framework's CUDA",
}


def unless_hosts_fault(result: RunResult) -> RunResult:
    """Turns such a failure into a gap. One rank's is enough, as the others then fail or wait for it."""
    if not (failure := result.failure) or result.status is Status.PASSED:
        return result
    said = "\n".join(
        [failure.message, *(each.raised.message for each in failure.ranks if each.raised), failure.log]
    )
    for pattern, advice in _ADVICE.items():
        if found := re.search(pattern, said, re.IGNORECASE):
            why = f'{advice}. It failed with "{found[0]}"'
            return replace(result, status=Status.NOT_RUN, why=why, gap=True, failure=None)
    return result
