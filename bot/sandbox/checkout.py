"""Keeps a bare, shallow mirror of each repository, and makes a job's checkout from it."""

import asyncio
import os
import shutil
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from bot.sandbox.disk_cache import CacheEntry, DiskCache, folder_size
from bot.sandbox.git import MAX_OUTPUT_BYTES, FetchFailed, Git, GitFailed, authorisation, config_variables
from bot.sandbox.process import OutputTooLarge
from bot.sandbox.settings import MIB, Limit, ReviewStopped, SandboxSettings, over_limit

# Each fetch moves these two refs, so git can collect what only older reviews needed.
_BASE, _HEAD = "refs/remotes/origin/base", "refs/remotes/origin/pull"
# Fetch depths to try in turn. The last is git's own number for the whole history.
_DEPTHS = (16, 512, 2**31 - 1)
# Keep objects in packs, which are few files to link, and collect garbage while the mirror is still locked.
_GC_SETTINGS = {
    "fetch.unpackLimit": "1",
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
    "gc.pruneExpire": "now",
}
# Makes a stalled fetch end by itself. If its worker was killed, it would hold the mirror's lock forever.
_STALL_TIMEOUT = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "300"}
_BLOCK = 4096


@dataclass(frozen=True)
class FetchSpec:
    repository_id: int
    url: str
    token: str = field(repr=False)
    # A full ref: refs/pull/7/head, or a merge queue's refs/heads/gh-readonly-queue/...
    ref: str
    # The commit that `ref` must be at.
    head: str
    base_branch: str
    # In a merge queue, the commit that `head` was put on. It may not be on the base branch yet, so it gives
    # neither the config nor a shared environment.
    base_commit: str | None = None


async def _fetch(git: Git, source: FetchSpec) -> None:
    refs = (f"+{source.ref}:{_HEAD}", f"+refs/heads/{source.base_branch}:{_BASE}")
    env = config_variables(_GC_SETTINGS | _STALL_TIMEOUT | authorisation(source.url, source.token))
    for depth in _DEPTHS:
        await git("fetch", "--quiet", "--no-tags", f"--depth={depth}", "--", source.url, *refs, env=env)
        if await _reaches_fork_point(git):
            break
    (head,) = await git.words("rev-parse", _HEAD)
    if head != source.head:
        raise FetchFailed(f"GitHub serves {head[:7]} for {source.ref}, not {source.head[:7]}")


async def _reaches_fork_point(git: Git) -> bool:
    """Whether the history is deep enough. A merge base is no proof: a newer one may lie past the cut."""
    shallow = git.store / "shallow"
    cut = set(shallow.read_text(errors="replace").split()) if shallow.exists() else set()
    return cut.isdisjoint(await git.words("rev-list", f"{_BASE}...{_HEAD}"))


@dataclass(frozen=True)
class TreeFile:
    path: str
    blob: str
    size: int


@dataclass(frozen=True)
class Checkout:
    root: Path
    source: FetchSpec
    # The tip of the base branch.
    base: str
    # None if the two branches share no commit.
    fork_point: str | None
    git: Git

    @property
    def compared_with(self) -> str:
        return self.source.base_commit or self.base

    async def read(self, commit: str, path: str) -> bytes:
        """Reads a file from git's objects, so that no symbolic link is followed. Empty if it is missing."""
        entry = await self.git.words("ls-tree", commit, "--", path)
        try:
            return await self.git("cat-file", "blob", entry[2]) if entry[1:2] == ["blob"] else b""
        except OutputTooLarge:
            raise ReviewStopped(f"{path} is larger than {MAX_OUTPUT_BYTES // MIB} MiB") from None

    async def files(self, commit: str) -> Iterator[TreeFile]:
        try:
            listing = await self.git("ls-tree", "-r", "-l", "-z", commit)
        except OutputTooLarge:
            raise ReviewStopped(
                f"the list of its files is longer than {MAX_OUTPUT_BYTES // MIB} MiB"
            ) from None
        return map(_file, listing.split(b"\0")[:-1])


def _file(line: bytes) -> TreeFile:
    facts, _, path = line.partition(b"\t")
    _, _, blob, size = facts.decode().split()
    # A submodule has no size.
    return TreeFile(os.fsdecode(path), blob, int(size) if size.isdecimal() else 0)


@asynccontextmanager
async def check_out(
    source: FetchSpec, settings: SandboxSettings, *, links: bool = True, timeout: float = 600
) -> AsyncIterator[Checkout]:
    """Checks out the commit for the block. Without `links`, symbolic links become plain files."""
    # A job's folder is a draft that is never published, so it is removed once no worker holds its lock.
    jobs = DiskCache(settings.cache / "jobs", capacity=0)
    mirrors = DiskCache(settings.cache / "mirrors", settings.limits[Limit.CACHED_MIRRORS])
    variables = {**settings.search_variables, **settings.network_variables}
    async with jobs.hold(uuid.uuid4().hex) as job:
        await jobs.trim()
        async with mirrors.hold(str(source.repository_id)) as entry:
            git = Git(entry.folder, variables, timeout, entry.lock)
            try:
                checkout = await _from_mirror(entry, git, job, source, settings, links)
            except OutputTooLarge:
                raise ReviewStopped("its history is too long to compare with the base branch's") from None
        yield checkout


async def _from_mirror(
    entry: CacheEntry, git: Git, job: CacheEntry, source: FetchSpec, settings: SandboxSettings, links: bool
) -> Checkout:
    if entry.folder.exists():
        try:
            await _fetch(git, source)
            return await _populate(job, git, source, settings, links)
        except GitFailed:
            # The mirror may be damaged, so fetch a new one. If GitHub is at fault, that fails too and the old
            # one stays.
            pass
        finally:
            entry.record(await folder_size(entry.folder))
    fresh = replace(git, store=await entry.new_draft())
    await fresh("init", "--quiet", "--bare", "--template=")
    await _fetch(fresh, source)
    await entry.publish()
    return await _populate(job, git, source, settings, links)


async def _populate(
    job: CacheEntry, origin: Git, source: FetchSpec, settings: SandboxSettings, links: bool
) -> Checkout:
    root = await job.new_draft() / "checkout"
    root.mkdir()
    root.chmod(0o755)
    git = replace(origin, store=root / ".git", lock=job.lock)
    in_tree = {"GIT_WORK_TREE": str(root)}
    await git("init", "--quiet", "--template=", env=in_tree)
    # The tree has another path in the sandbox.
    await git("config", "--unset", "core.worktree", success=(0, 5))
    await git("config", "core.symlinks", str(links))
    await asyncio.to_thread(_link_history, origin.store, git.store)
    (base,) = await origin.words("rev-parse", _BASE)
    await git("update-ref", _BASE, base)
    fork_points = await git.words("merge-base", base, source.head, success=(0, 1))
    checkout = Checkout(root, source, base, fork_points[0] if fork_points else None, git)
    # A few kilobytes of objects can stand for terabytes of files.
    files, allowed = await checkout.files(source.head), settings.limits[Limit.CHECKOUT]
    if await asyncio.to_thread(sum, (max(file.size, _BLOCK) for file in files)) > allowed:
        raise ReviewStopped(f"its commit {over_limit(Limit.CHECKOUT, allowed)}")
    # Unlike `checkout`, this fails when it cannot read a blob.
    await git("read-tree", "--reset", "-u", source.head, env=in_tree)
    await git("update-ref", "--no-deref", "HEAD", source.head)
    return checkout


def _link_history(origin: Path, store: Path) -> None:
    """Hard-links the mirror's objects, so that it can be fetched into or evicted during the job."""
    shutil.copytree(origin / "objects", store / "objects", copy_function=os.link, dirs_exist_ok=True)
    if (origin / "shallow").exists():
        shutil.copy(origin / "shallow", store)
