"""Makes a job's checkout from the repository's mirror."""

import asyncio
import os
import shutil
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bot.sandbox.disk_cache import DiskCache, remove_folder
from bot.sandbox.git import MAX_OUTPUT_BYTES, Git
from bot.sandbox.mirror import FetchSpec, fetch_change, using_mirror
from bot.sandbox.process import OutputTooLarge
from bot.sandbox.settings import MIB, Limit, ReviewStopped, SandboxSettings, over_limit

_BASE = "refs/remotes/origin/base"
_BLOCK = 4096


@dataclass(frozen=True)
class TreeFile:
    path: str
    blob: str
    size: int
    # If so, `blob` is the commit that it is at.
    is_submodule: bool


@dataclass(frozen=True)
class Checkout:
    root: Path
    source: FetchSpec
    # The tip of the base branch.
    base: str
    # None if the two branches share no commit.
    fork_point: str | None
    git: Git
    files: Sequence[TreeFile] = field(repr=False)
    # The paths of the submodules that are checked out, nested ones too.
    submodules: tuple[str, ...] = ()

    @property
    def compared_with(self) -> str:
        return self.source.base_commit or self.base


async def list_files(git: Git, commit: str) -> list[TreeFile]:
    try:
        listing = await git("ls-tree", "-r", "-l", "-z", commit)
    except OutputTooLarge:
        raise ReviewStopped(f"the list of its files is longer than {MAX_OUTPUT_BYTES // MIB} MiB") from None
    return await asyncio.to_thread(list, map(_file, listing.split(b"\0")[:-1]))


def _file(line: bytes) -> TreeFile:
    facts, _, path = line.partition(b"\t")
    _, kind, blob, size = facts.decode().split()
    return TreeFile(os.fsdecode(path), blob, int(size) if size.isdecimal() else 0, kind == "commit")


def size_on_disk(files: Iterable[TreeFile]) -> int:
    return sum(max(file.size, _BLOCK) for file in files)


def mirrors(settings: SandboxSettings) -> DiskCache:
    return DiskCache(settings.cache / "mirrors", settings.limits[Limit.CACHED_MIRRORS])


@asynccontextmanager
async def check_out(
    source: FetchSpec, settings: SandboxSettings, *, links: bool = True, timeout: float = 600
) -> AsyncIterator[Checkout]:
    """Checks out the commit for the block. Without `links`, symbolic links become plain files."""
    # A job's folder is a draft that is never published, so it is removed once no worker holds its lock.
    jobs = DiskCache(settings.cache / "jobs", capacity=0)
    async with jobs.hold(uuid.uuid4().hex) as job:
        await jobs.trim()
        folder = await job.new_draft()
        bundle = await asyncio.to_thread(settings.network.write_bundle, folder)
        variables = {**settings.search_variables, **settings.network.variables(bundle)}
        root = folder / "checkout"
        git = Git(root / ".git", variables, timeout, job.lock)
        async with mirrors(settings).hold(str(source.repository_id)) as entry:
            mirror = replace(git, store=entry.folder, lock=entry.lock)
            fetch = partial(fetch_change, source=source)
            populate = partial(_populate, git, mirror.store, source, settings, links)
            try:
                checkout = await using_mirror(entry, mirror, source.remote, fetch, populate)
            except OutputTooLarge:
                raise ReviewStopped("its history is too long to compare with the base branch's") from None
        yield checkout


async def _populate(
    git: Git, mirror: Path, source: FetchSpec, settings: SandboxSettings, links: bool, base: str
) -> Checkout:
    await clone_empty(git, mirror, links)
    await git("update-ref", _BASE, base)
    fork_points = await git.words("merge-base", base, source.head, success=(0, 1))
    # A few kilobytes of objects can stand for terabytes of files.
    files, allowed = await list_files(git, source.head), settings.limits[Limit.CHECKOUT]
    if size_on_disk(files) > allowed:
        raise ReviewStopped(f"its commit {over_limit(Limit.CHECKOUT, allowed)}")
    await write_files(git, source.head)
    return Checkout(git.store.parent, source, base, fork_points[0] if fork_points else None, git, files)


async def clone_empty(git: Git, mirror: Path, links: bool) -> None:
    """Makes the folder that holds `git.store` a clone of the mirror, with no files yet."""
    root = git.store.parent
    await remove_folder(root)
    root.mkdir()
    root.chmod(0o755)
    await git("init", "--quiet", "--template=", env=git.in_tree)
    # The tree has another path in the sandbox.
    await git("config", "--unset", "core.worktree", success=(0, 5))
    await git("config", "core.symlinks", str(links))
    await asyncio.to_thread(_link_history, mirror, git.store)


async def write_files(git: Git, commit: str) -> None:
    # Unlike `checkout`, this fails when it cannot read a blob.
    await git("read-tree", "--reset", "-u", commit, env=git.in_tree)
    await git("update-ref", "--no-deref", "HEAD", commit)


def _link_history(origin: Path, store: Path) -> None:
    """Hard-links the mirror's objects, so that it can be fetched into or evicted during the job."""
    shutil.copytree(origin / "objects", store / "objects", copy_function=os.link, dirs_exist_ok=True)
    if (origin / "shallow").exists():
        shutil.copy(origin / "shallow", store)
