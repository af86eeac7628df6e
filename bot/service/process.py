"""A child process that ends on time, and ends when the task that waits for it is cancelled."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MAX_OUTPUT_BYTES = 32 * 1024 * 1024
COMPLAINT_BYTES = 1500


@dataclass(frozen=True)
class Finished:
    # None if it ran out of time.
    status: int | None
    # None if there was too much.
    output: bytes | None
    # The end of stderr.
    complaint: str


async def run_process(
    command: Sequence[str], folder: Path, env: Mapping[str, str], limit: float, grace: float
) -> Finished:
    # Files, as a grandchild that outlives the child would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=folder,
            env=env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            status = await _wait(process, limit)
        finally:
            await _end(process, grace)
        too_much = out.seek(0, os.SEEK_END) > MAX_OUTPUT_BYTES
        out.seek(0)
        err.seek(max(err.seek(0, os.SEEK_END) - COMPLAINT_BYTES, 0))
        complaint = err.read(COMPLAINT_BYTES).decode(errors="replace").strip()
        return Finished(status, None if too_much else out.read(MAX_OUTPUT_BYTES), complaint)


async def _wait(process: asyncio.subprocess.Process, limit: float) -> int | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(limit):
            return await process.wait()
    return None


async def _end(process: asyncio.subprocess.Process, grace: float) -> None:
    if process.returncode is not None:
        return
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        if await _wait(process, grace) is None:
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
