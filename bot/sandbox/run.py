"""Runs one task in a new sandbox."""

import asyncio
import json
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

from bot.model import UsageError
from bot.sandbox import bubblewrap, entry, monitor
from bot.sandbox.bubblewrap import SandboxTask
from bot.sandbox.process import OutputTooLarge, ProcessResult, collect_output, started
from bot.sandbox.settings import Limit, ReviewStopped, SandboxSettings, over_limit

INSTALL_BUBBLEWRAP = "Install bubblewrap 0.8 or newer, from Debian or conda-forge."
_EXIT_SECONDS = 10


class SandboxUnavailable(Exception):
    """The sandbox did not start, and nothing was run."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


async def run_sandboxed(
    task: SandboxTask,
    settings: SandboxSettings,
    collect: Callable[[int], Awaitable[None]] | None = None,
    on_errors: Callable[[bytes], None] | None = None,
) -> ProcessResult:
    """Runs the task. When this returns, raises or is cancelled, all its processes have ended.

    If they end by themselves, `collect` gets a descriptor of the /tmp that they left.
    """
    limits = settings.limits
    try:
        async with asyncio.timeout(task.deadline.seconds), _sandbox(task, settings) as (process, folders):
            done = await monitor.run_within_limits(process, folders, task.build_folder, limits, on_errors)
            if collect:
                await collect(folders[1])
            return done
    except TimeoutError:
        why = task.deadline.over_limit
    except OutputTooLarge:
        why = over_limit(Limit.OUTPUT, limits[Limit.OUTPUT])
    except monitor.LimitExceeded as error:
        why = over_limit(error.limit, limits[error.limit])
    raise ReviewStopped(f"{task.name} was stopped: it {why}")


@asynccontextmanager
async def _sandbox(
    task: SandboxTask, settings: SandboxSettings
) -> AsyncIterator[tuple[asyncio.subprocess.Process, list[int]]]:
    """Starts bubblewrap. Yields it, and descriptors of the /proc and the scratch folders inside."""
    with ExitStack() as stack:
        pairs = [[stack.enter_context(end) for end in socket.socketpair()] for _ in range(3)]
        (service_socket, info, release), theirs = zip(*pairs, strict=True)
        keep = [end.fileno() for end in theirs]
        command = await _command(task, settings, *keep)
        variables = {"PATH": settings.path, **settings.search_variables, **task.variables}
        variables |= {"HOME": entry.HOME, "TMPDIR": "/tmp"}
        async with started(command, variables, keep if bubblewrap.as_root() else keep[:1]) as process:
            for end in theirs:
                end.close()
            if bubblewrap.as_root():
                await _map_users(info, release)
            try:
                await _readable(service_socket)
                _, folders, _, _ = socket.recv_fds(service_socket, 1, 1 + len(entry.SCRATCH))
                for folder in folders:
                    stack.callback(os.close, folder)
                if not folders:
                    done = await collect_output(process, settings.limits[Limit.OUTPUT])
                    raise SandboxUnavailable(done.stderr.rpartition("\n")[2] or f"status {done.status}")
                yield process, folders
            finally:
                # Closing the socket ends process 1, and bubblewrap waits for the rest. Killed, it would not
                # wait.
                service_socket.close()
                with suppress(TimeoutError, OutputTooLarge):
                    await asyncio.wait_for(collect_output(process, 2**20), _EXIT_SECONDS)


async def _command(
    task: SandboxTask, settings: SandboxSettings, service_socket: int, info: int, release: int
) -> list[str]:
    bwrap = shutil.which("bwrap", path=settings.path)
    if bwrap is None:
        raise SandboxUnavailable("bwrap is not on PATH", INSTALL_BUBBLEWRAP)
    try:
        own = await bubblewrap.interpreter_paths(sys.executable)
        paths = [*bubblewrap.system_paths(settings.path), *own, *settings.visible, *task.visible]
        visible = bubblewrap.bind_arguments(paths, settings.secrets)
    except UsageError as error:
        raise SandboxUnavailable(str(error)) from None
    return [
        bwrap,
        *bubblewrap.isolation(task, info, release),
        *bubblewrap.file_system(task, visible, settings.limits),
        *bubblewrap.program(task, service_socket, settings.limits),
    ]


async def _map_users(info: socket.socket, release: socket.socket) -> None:
    told = b""
    while b"}" not in told:
        await _readable(info)
        if not (chunk := info.recv(4096)):
            return
        told += chunk
    try:
        bubblewrap.map_nobody(json.loads(told)["child-pid"])
    except OSError as error:
        cause = f"root cannot become the user {entry.NOBODY}: {error.strerror}"
        raise SandboxUnavailable(cause, "Run the service as an ordinary user.") from None
    release.close()


async def _readable(connection: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection)
