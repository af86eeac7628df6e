"""Starts a sandbox for one task, and ends it."""

import asyncio
import json
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

from bot.model import UsageError
from bot.sandbox import bubblewrap, entry, view, watch
from bot.sandbox.bubblewrap import Task
from bot.sandbox.limits import Limit, Stopped, excess
from bot.sandbox.process import Finished, Flood, finish, started
from bot.sandbox.settings import SandboxSettings

_EXIT_SECONDS = 10


class Unavailable(Exception):
    """The sandbox did not start, and nothing was run. The message says why."""


async def confine(
    task: Task, settings: SandboxSettings, collect: Callable[[int], Awaitable[None]] | None = None
) -> Finished:
    """When this returns, raises or is cancelled, every process of the task has ended.

    If they end by themselves, `collect` gets a descriptor of the /tmp that they left.
    """
    limits = settings.limits
    try:
        async with asyncio.timeout(task.deadline.seconds), _sandbox(task, settings) as (process, folders):
            done = await watch.watched(process, folders, task.building, limits)
            if collect:
                await collect(folders[1])
            return done
    except TimeoutError:
        why = task.deadline.excess
    except Flood:
        why = excess(Limit.OUTPUT, limits[Limit.OUTPUT])
    except watch.Exceeded as error:
        why = excess(error.limit, limits[error.limit])
    raise Stopped(f"{task.name} was stopped: it {why}")


@asynccontextmanager
async def _sandbox(
    task: Task, settings: SandboxSettings
) -> AsyncIterator[tuple[asyncio.subprocess.Process, list[int]]]:
    """Gives the running bubblewrap, and descriptors of the /proc and the scratch folders inside."""
    with ExitStack() as stack:
        pairs = [[stack.enter_context(end) for end in socket.socketpair()] for _ in range(3)]
        (lifeline, info, release), theirs = zip(*pairs, strict=True)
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
                await _readable(lifeline)
                _, folders, _, _ = socket.recv_fds(lifeline, 1, 1 + len(entry.SCRATCH))
                for folder in folders:
                    stack.callback(os.close, folder)
                if not folders:
                    done = await finish(process, settings.limits[Limit.OUTPUT])
                    raise Unavailable(done.complaint.rpartition("\n")[2] or f"status {done.status}")
                yield process, folders
            finally:
                # Killed, bubblewrap would be gone before its processes. This way it waits for them.
                lifeline.close()
                with suppress(TimeoutError, Flood):
                    await asyncio.wait_for(finish(process, 2**20), _EXIT_SECONDS)


async def _command(
    task: Task, settings: SandboxSettings, lifeline: int, info: int, release: int
) -> list[str]:
    bwrap = shutil.which("bwrap", path=settings.path)
    if bwrap is None:
        raise Unavailable("bwrap is not on PATH")
    try:
        own = await view.interpreter_paths(sys.executable)
        paths = [*view.system_paths(settings.path), *own, *settings.shown, *task.shown]
        shown = view.show(paths, settings.secrets)
    except UsageError as error:
        raise Unavailable(str(error)) from None
    return [
        bwrap,
        *bubblewrap.isolation(task, info, release),
        *bubblewrap.file_system(task, shown, settings.limits),
        *bubblewrap.program(task, lifeline, settings.limits),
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
        raise Unavailable(f"root cannot become the user {entry.NOBODY}: {error.strerror}") from None
    release.close()


async def _readable(connection: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection)
