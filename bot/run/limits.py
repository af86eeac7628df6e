"""Recognises results that say something about this host or the simulation, and nothing about the change."""

import re
from dataclasses import replace

from bot.model import Platform, Status, on_devices
from bot.probe.frameworks import FRAMEWORKS
from bot.probe.protocol import Backend
from bot.run.host_trouble import SHARED_MEMORY, unless_hosts_fault
from bot.run.results import RunResult
from bot.run.topology import Topology

_NEEDS_GPU = (
    r"not supported (by|on) (the )?(XLA:)?CPU",
    r"not (implemented|supported) (on|for) '?(the )?CPU",
    r"only (implemented|supported|available) (on|for) (the )?(GPU|TPU|CUDA)",
    r"no NVIDIA driver",
    r"No such file or directory: '(nvidia-smi|nvcc)'",
    *(pattern for each in FRAMEWORKS.values() for pattern in each.gpu_errors),
)
_UNSUPPORTED = {pattern: why for each in FRAMEWORKS.values() for pattern, why in each.unsupported.items()}
_UNSUPPORTED |= {
    "^MemoryError|Cannot allocate memory": "this host ran out of memory",
    # As PyTorch's `spawn` and its data loader say it.
    "terminated with signal SIGKILL|killed by signal: Killed": "it was killed, perhaps for lack of memory",
    "^(Runtime|BlockingIO)Error: (.Errno 11. )?(Resource temporarily unavail|can't start new thread)": (
        "this host has no more threads"
    ),
    SHARED_MEMORY: "this host's /dev/shm is too small",
    "No space left on device": "this host's disk is full",
    "Too many open files": "this host ran out of file descriptors",
}
OWN_SIZE = "it starts {} instead of one for each device"
_STARTS_PYTEST = (
    "it starts pytest again for each further device, as Lightning's DDP does; "
    "give it one device, or a strategy that spawns"
)


def interpret(result: RunResult, topology: Topology, platform: Platform) -> RunResult:
    def instead(status: Status, why: str) -> RunResult:
        return replace(result, status=status, why=why, gap=status is Status.NOT_RUN)

    if why := next(filter(None, (_mismatch(each, topology, platform) for each in result.backends)), None):
        return replace(instead(Status.NOT_RUN, why), failure=None)
    result = result if platform is Platform.CPU else unless_hosts_fault(result)
    failure = result.failure
    if result.status is not Status.FAILED or not failure:
        return result
    if topology.hosts > 1 and failure.wants_more_devices:
        # There are as many as on one host, where it had enough.
        result = replace(result, failure=replace(failure, indivisible=None))
    summary = failure.summary
    if "address already in use" in failure.message.lower():
        return instead(Status.NOT_RUN, f"a port was taken: {summary}")
    if failure.type == "StartsPytestAgain":
        refused, size = replace(instead(Status.NOT_RUN, _STARTS_PYTEST), failure=None), failure.message
        # At its own size it is run again, with pytest as every rank.
        if not result.wants_launcher or size == str(topology.devices):
            return refused
        return replace(refused, why=OWN_SIZE.format(f"{size} ranks"), gap=False, wants_launcher=False)
    if failure.type == "ModuleNotFoundError":
        return instead(Status.NOT_RUN, f"a dependency is missing: {failure.message}")
    if failure.needs_gpu or re.search("|".join(_NEEDS_GPU), summary, re.IGNORECASE):
        return instead(Status.NEEDS_GPU, f"needs a GPU: {failure.needs_gpu or summary}")
    if why := next((why for pattern, why in _UNSUPPORTED.items() if re.search(pattern, summary)), None):
        return instead(Status.NOT_RUN, f"{why}: {summary}")
    # As pytest-timeout ends a test.
    return instead(Status.TIMED_OUT, summary) if re.match(r"Failed: Timeout \(?>", summary) else result


def _mismatch(backend: Backend, topology: Topology, platform: Platform) -> str | None:
    """Says how the devices that a framework had differ from those that were asked for."""
    name = FRAMEWORKS[backend.framework].name
    if platform.is_real_gpu and backend.platform == "cpu":
        return f"{name} fell back to the CPU; check that its {platform} build is installed"
    if platform.is_real_gpu and backend.platform != platform:
        return f"{name}'s platform was {backend.platform}, not {platform}"
    if backend.count != topology.devices:
        return f"{name} ran on {on_devices([backend.count])}, another count than was asked"
    return None
