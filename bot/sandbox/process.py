"""Runs a child process with bounded output, and kills it when its task ends."""

import asyncio
import os
import shutil
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_STDERR_BYTES = 1500
_CHUNK = 2**16
# Webhooks must be answered quickly while reviews keep every core busy.
NICENESS = 10
_NICE = shutil.which("nice", path=os.defpath) or "nice"


class OutputTooLarge(Exception):
    """A process printed more than it may."""


@dataclass(frozen=True)
class ProcessResult:
    status: int
    stdout: bytes
    # The end of stderr.
    stderr: str


async def run(
    command: Sequence[str | Path], env: Mapping[str, str], limit: int = 2**20, keep: Sequence[int] = ()
) -> ProcessResult:
    async with started(command, env, keep) as process:
        return await collect_output(process, limit)


@asynccontextmanager
async def started(
    command: Sequence[str | Path],
    env: Mapping[str, str],
    keep: Sequence[int] = (),
    folder: Path = Path("/"),
    grace: float = 0,
    quiet: bool = False,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Starts a child with the descriptors in `keep`. On exit it gets `grace` seconds, then SIGKILL."""
    process = await asyncio.create_subprocess_exec(
        *(_NICE, "-n", str(NICENESS), *command),
        cwd=folder,
        env=env,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL if quiet else asyncio.subprocess.PIPE,
        pass_fds=keep,
        start_new_session=True,
        # What git writes must be readable in the sandbox, which may run as another user.
        umask=0o022,
    )
    try:
        yield process
    finally:
        try:
            if grace and _signal(process, signal.SIGTERM):
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), grace)
        finally:
            _signal(process, signal.SIGKILL)
            await process.communicate()


def _signal(process: asyncio.subprocess.Process, number: int) -> bool:
    """Signals the child's process group. Returns whether the child was still running."""
    # macOS raises PermissionError for a group whose processes have all just ended.
    with suppress(ProcessLookupError, PermissionError):
        if process.returncode is None:
            os.killpg(process.pid, number)
            return True
    return False


async def collect_output(
    process: asyncio.subprocess.Process, limit: int, on_errors: Callable[[bytes], None] | None = None
) -> ProcessResult:
    """`on_errors` gets stderr as it arrives."""
    assert process.stdout and process.stderr
    output, errors, seen = bytearray(), bytearray(), 0

    async def read(stream: asyncio.StreamReader, kept: bytearray) -> None:
        nonlocal seen
        while chunk := await stream.read(_CHUNK):
            seen += len(chunk)
            if seen > limit:
                raise OutputTooLarge
            kept += chunk
            if on_errors and kept is errors:
                on_errors(chunk)
            del errors[:-_STDERR_BYTES]

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(read(process.stdout, output))
            group.create_task(read(process.stderr, errors))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return ProcessResult(await process.wait(), bytes(output), errors.decode(errors="replace").strip())
