"""A size-limited cache of folders, shared between processes, that evicts the least recently used.

Each entry has a lock file, which holds its size and whose mtime is its last use. The kernel drops a dead
process's locks, so an entry that is not locked is not in use.
"""

import asyncio
import fcntl
import math
import os
import random
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bot.sandbox.process import OutputTooLarge, run

_POLL_SECONDS = 0.2
# Untrusted code writes these folders. coreutils follow no link, cope with any depth, and can be killed.
PLAIN_ENV = {"PATH": os.defpath, "LC_ALL": "C"}


@dataclass(frozen=True)
class CacheEntry:
    """An entry of the cache, while its lock file is open."""

    folder: Path
    lock: int

    @property
    def draft(self) -> Path:
        """Where the entry is built. `publish` moves it into place, so an unfinished one is never used."""
        return self.folder.with_suffix(".draft")

    @property
    def trash(self) -> Path:
        return self.folder.with_suffix(".discard")

    async def new_draft(self) -> Path:
        await remove_folder(self.draft)
        self.draft.mkdir()
        self.draft.chmod(0o755)
        return self.draft

    async def publish(self) -> None:
        await self.drop()
        self.record(await folder_size(self.draft))
        self.draft.rename(self.folder)

    async def drop(self) -> None:
        await remove_folder(self.trash)
        # Rename first, so that a half-deleted entry cannot pass for a whole one.
        with suppress(FileNotFoundError):
            self.folder.rename(self.trash)
        await remove_folder(self.trash)

    def record(self, size: int) -> None:
        os.pwrite(self.lock, b"%20d" % size, 0)

    def try_lock(self, kind: int) -> bool:
        try:
            fcntl.flock(self.lock, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        # If the entry was evicted meanwhile, we have locked a deleted file.
        return os.fstat(self.lock).st_nlink > 0


@dataclass(frozen=True)
class DiskCache:
    folder: Path
    capacity: int

    @asynccontextmanager
    async def hold(self, name: str, share: bool = False) -> AsyncIterator[CacheEntry]:
        """Waits for the entry's exclusive lock or, with `share`, a shared lock if it is published."""
        try:
            while True:
                with self._open(name) as entry:
                    shared = share and entry.try_lock(fcntl.LOCK_SH) and entry.folder.exists()
                    if shared or entry.try_lock(fcntl.LOCK_EX):
                        try:
                            yield entry
                        finally:
                            os.utime(entry.lock)
                        return
                await asyncio.sleep(random.uniform(0, _POLL_SECONDS))
        finally:
            await self.trim()

    async def trim(self, unused_for: float = math.inf) -> None:
        """Removes drafts, and the oldest entries that are too old or do not fit. Skips those in use."""
        entries = sorted(self._entries())
        total = sum(size for _, _, size in entries)
        for used, name, size in entries:
            # There may be thousands of entries, so let the webhook server run.
            await asyncio.sleep(0)
            with self._open(name) as entry:
                if not entry.try_lock(fcntl.LOCK_EX):
                    continue
                await remove_folder(entry.draft)
                if total > self.capacity or time.time() - used > unused_for or not entry.folder.exists():
                    total -= size
                    await entry.drop()
                    entry.folder.with_suffix(".lock").unlink()

    def _entries(self) -> Iterator[tuple[float, str, int]]:
        for lock in self.folder.glob("*.lock"):
            with suppress(FileNotFoundError):
                yield lock.stat().st_mtime, lock.stem, int(lock.read_bytes() or 0)

    @contextmanager
    def _open(self, name: str) -> Iterator[CacheEntry]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(self.folder / f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            yield CacheEntry(self.folder / name, lock)
        finally:
            os.close(lock)


async def folder_size(folder: Path) -> int:
    """The size in bytes. A folder with unreadable parts counts as larger than any limit."""
    try:
        done = await run(["du", "-sk", folder], PLAIN_ENV)
    except OutputTooLarge:
        return sys.maxsize
    if "Permission denied" in done.stderr:
        return sys.maxsize
    return 1024 * int(done.stdout.split()[0]) if done.stdout else 0


async def remove_folder(folder: Path) -> None:
    """Removes a folder. The path itself must be ours, and nothing may still be writing in it."""
    if folder.exists() and (await run(["rm", "-rf", folder], PLAIN_ENV, limit=sys.maxsize)).status:
        # Make the folders writable. Not the files, which may be hard links into a mirror.
        locked = ["find", str(folder), "-type", "d", "!", "-perm", "-u=rwx"]
        await run([*locked, "-exec", "chmod", "u+rwx", "{}", ";"], PLAIN_ENV, limit=sys.maxsize)
        await run(["rm", "-rf", folder], PLAIN_ENV, limit=sys.maxsize)
