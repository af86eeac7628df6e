"""A folder of cached trees that several processes share, kept within a size by least recent use.

Each tree has a lock file beside it, which holds its size and whose time is that of its last use. The
kernel drops a dead process's locks, so a tree that is not locked is not in use.
"""

import asyncio
import fcntl
import math
import os
import random
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bot.sandbox import disk

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class CacheEntry:
    """A place on the shelf, while its lock is held."""

    folder: Path
    lock: int

    @property
    def draft(self) -> Path:
        """Where a tree is made. Only `publish` makes it visible, so one that was cut short is never used."""
        return self.folder.with_suffix(".draft")

    @property
    def trash(self) -> Path:
        return self.folder.with_suffix(".discard")

    async def new_draft(self) -> Path:
        await disk.remove(self.draft)
        self.draft.mkdir()
        self.draft.chmod(0o755)
        return self.draft

    async def publish(self) -> None:
        await self.drop()
        self.record(await disk.size(self.draft))
        self.draft.rename(self.folder)

    async def drop(self) -> None:
        await disk.remove(self.trash)
        # Renamed first, as half a tree must not pass for a whole one.
        with suppress(FileNotFoundError):
            self.folder.rename(self.trash)
        await disk.remove(self.trash)

    def record(self, size: int) -> None:
        os.pwrite(self.lock, b"%20d" % size, 0)

    def try_lock(self, kind: int) -> bool:
        try:
            fcntl.flock(self.lock, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        # Whoever emptied this slot has removed the file that we waited on.
        return os.fstat(self.lock).st_nlink > 0


@dataclass(frozen=True)
class DiskCache:
    folder: Path
    capacity: int

    @asynccontextmanager
    async def hold(self, name: str, share: bool = False) -> AsyncIterator[CacheEntry]:
        """Waits to have the slot alone or, with `share`, for a published tree that others may read too."""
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
        """Of what is not in use, removes the drafts, and the oldest trees that are too old or do not fit."""
        entries = sorted(self._entries())
        total = sum(size for _, _, size in entries)
        for used, name, size in entries:
            # There may be thousands, and webhooks wait.
            await asyncio.sleep(0)
            with self._open(name) as entry:
                if not entry.try_lock(fcntl.LOCK_EX):
                    continue
                await disk.remove(entry.draft)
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
