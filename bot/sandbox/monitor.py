"""Measures a running sandbox from outside, and stops it at the first limit that it passes."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from bot.sandbox.disk_cache import folder_size
from bot.sandbox.process import ProcessResult, collect_output
from bot.sandbox.settings import Limit

_USAGE_SECONDS = 0.05
_SIZE_SECONDS = 1
# Memory that the kernel cannot reclaim. Mapped libraries, most of JAX's and PyTorch's size, are left out.
_RESIDENT = (b"RssAnon", b"RssShmem", b"VmSwap", b"VmPTE")
_PROPORTIONAL = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
_FIELD = re.compile(rb"^(\w+):\s+(\d+)", re.MULTILINE)
_BYTES_PER_FILE = 1024


class LimitExceeded(Exception):
    def __init__(self, limit: Limit) -> None:
        self.limit = limit


async def run_within_limits(
    process: asyncio.subprocess.Process,
    folders: Sequence[int],
    build_folder: Path | None,
    limits: Mapping[Limit, int],
    on_errors: Callable[[bytes], None] | None = None,
) -> ProcessResult:
    """Waits for the process. `folders` are descriptors of the sandbox's /proc, then its scratch folders."""
    checks = [(partial(_check_usage, folders, limits), _USAGE_SECONDS)]
    if build_folder:
        checks.append((partial(_check_size, build_folder, limits), _SIZE_SECONDS))
    try:
        async with asyncio.TaskGroup() as group:
            monitors = [group.create_task(_repeat(*each)) for each in checks]
            done = await collect_output(process, limits[Limit.OUTPUT], on_errors)
            for monitor in monitors:
                monitor.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    # Measure once more: a full disk may have ended the process between two measurements.
    for check, _ in checks:
        await check()
    return done


async def _repeat(check: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        await check()
        await asyncio.sleep(pause)


async def _check_usage(folders: Sequence[int], limits: Mapping[Limit, int]) -> None:
    # In a thread, as webhooks must be answered while thousands of processes are counted.
    measuring = asyncio.create_task(asyncio.to_thread(_exceeded, folders[0], folders[1:], limits))
    try:
        if limit := await asyncio.shield(measuring):
            raise LimitExceeded(limit)
    finally:
        # The thread uses the descriptors, so the caller must not close them before it ends.
        await asyncio.wait([measuring])


async def _check_size(folder: Path, limits: Mapping[Limit, int]) -> None:
    if await folder_size(folder) > limits[Limit.ENVIRONMENT]:
        raise LimitExceeded(Limit.ENVIRONMENT)


def _exceeded(proc: int, scratch: Sequence[int], limits: Mapping[Limit, int]) -> Limit | None:
    if sum(map(_written, scratch)) > limits[Limit.DISK]:
        return Limit.DISK
    statuses = {pid: _fields(proc, f"{pid}/status") for pid in os.listdir(proc) if pid.isdecimal()}
    if sum(status.get(b"Threads", 0) for status in statuses.values()) > limits[Limit.PROCESSES]:
        return Limit.PROCESSES
    resident = {pid: _bytes(status, _RESIDENT) for pid, status in statuses.items()}
    if sum(resident.values()) <= limits[Limit.MEMORY]:
        return None
    # That sum counts a shared page once for each fork. Get the exact figure, which is slower.
    shares = (
        _bytes(_fields(proc, f"{pid}/smaps_rollup"), _PROPORTIONAL)
        or _bytes(_fields(proc, f"{pid}/status"), _RESIDENT)
        for pid in statuses
    )
    return Limit.MEMORY if sum(shares) > limits[Limit.MEMORY] else None


def _written(folder: int) -> int:
    space = os.fstatvfs(folder)
    blocks, files = space.f_blocks - space.f_bfree, space.f_files - space.f_ffree
    return blocks * space.f_frsize + files * _BYTES_PER_FILE


def _bytes(fields: Mapping[bytes, int], names: Sequence[bytes]) -> int:
    return 1024 * sum(fields.get(name, 0) for name in names)


def _fields(proc: int, path: str) -> dict[bytes, int]:
    try:
        with open(path, "rb", opener=partial(os.open, dir_fd=proc)) as file:
            return {name: int(value) for name, value in _FIELD.findall(file.read())}
    except OSError:
        # The process has just ended.
        return {}
