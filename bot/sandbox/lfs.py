"""Puts the content of Git LFS files in the place of their pointers. The git-lfs program is not needed."""

import asyncio
import os
import re
import shutil
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from bot.diagnose.missing_files import GapWhen, MissingFiles
from bot.policy.patterns import matcher
from bot.sandbox.checkout import TreeFile, list_files, mirrors
from bot.sandbox.disk_cache import folder_size
from bot.sandbox.process import OutputTooLarge
from bot.sandbox.settings import Limit, SandboxSettings, over_limit
from bot.sandbox.work_tree import WorkTree

MAX_FILES = 1000
_MAX_POINTER_BYTES = 1024
_POINTER = re.compile(rb"version https://\S+\s+oid sha256:([0-9a-f]{64})\s+size (\d{1,15})\s*")
_CODE_AND_CONFIGS = tuple(f"*.{kind}" for kind in ("py", "sh", "yml", "yaml", "json", "toml", "cfg", "ini"))
_AMONG_TESTS = re.compile(r"(^|/)test[^/]*/")
_NOT_DOWNLOADED = "this Git LFS file was not downloaded"

# Downloads objects, given as sizes by id, into a folder. Returns why, for each one that it could not.
Download = Callable[[WorkTree, Mapping[str, int], Path], Awaitable[Mapping[str, str]]]


@dataclass(frozen=True)
class _Pointer:
    oid: str
    size: int


@dataclass(frozen=True)
class _LfsFile:
    path: str
    pointer: _Pointer
    # If the change replaces its content: the base's pointer, and that pointer's id in git.
    old: tuple[_Pointer, str] | None = None

    @property
    def sizes(self) -> dict[str, int]:
        return {each.oid: each.size for each in (self.pointer, *(self.old or ())[:1])}


class LfsFetcher:
    """Fills the LFS files of one checkout. Afterwards `missing` has those that were left out."""

    def __init__(
        self,
        top: WorkTree,
        cache_name: str,
        settings: SandboxSettings,
        download: Download,
        patterns: Sequence[str] | None,
    ) -> None:
        """With no `patterns`, it takes the files that tests are likely to read."""
        self._top, self._cache_name, self._settings = top, cache_name, settings
        self._download, self._patterns = download, patterns
        self._room, self._taken = settings.limits[Limit.LFS], 0
        self.missing: list[MissingFiles] = []

    async def fill(self, tree: WorkTree) -> None:
        files = await _lfs_files(tree) if self._patterns != () else []
        chosen = [each for each in await self._wanted(tree, files) if self._fits(tree, each)]
        if not chosen:
            return
        async with mirrors(self._settings).hold(self._cache_name) as entry:
            entry.folder.mkdir(exist_ok=True)
            sizes = {oid: size for each in chosen for oid, size in each.sizes.items()}
            absent = {oid: size for oid, size in sizes.items() if not _has(entry.folder / oid, size)}
            try:
                failures = await self._download(tree, absent, entry.folder) if absent else {}
            finally:
                entry.record(await folder_size(entry.folder))
            for each in chosen:
                if why := next(filter(None, map(failures.get, each.sizes)), None):
                    self._leave_out(tree, each, why)
            await _put_in_place(
                tree, [e for e in chosen if not e.sizes.keys() & failures.keys()], entry.folder
            )

    async def _wanted(self, tree: WorkTree, files: Sequence[_LfsFile]) -> list[_LfsFile]:
        """The files to download, those most likely to be read first."""
        by_size = sorted(files, key=lambda each: each.pointer.size)
        if self._patterns is not None or not files:
            is_listed = matcher(self._patterns or ())
            return [each for each in by_size if is_listed(tree.prefix + each.path)]
        paths = {each: PurePosixPath(tree.prefix + each.path) for each in by_size}
        names = {name for path in paths.values() for name in (path.name, path.parent.name) if name}
        named = await _named_in(self._top, names) | (await _named_in(tree, names) if tree.prefix else set())
        by_name = [each for each, path in paths.items() if path.name in named]
        by_folder = [each for each, path in paths.items() if path.parent.name in named]
        among_tests = [each for each in by_size if not tree.prefix and _AMONG_TESTS.search(each.path)]
        wanted = dict.fromkeys([*by_name, *among_tests, *by_folder])
        why = "no code names it or its folder. If a test reads it, list it under `lfs` in the config"
        for each in (each for each in files if each not in wanted):
            self._leave_out(tree, each, why, GapWhen.TESTS_ARE_BROKEN)
        return list(wanted)

    def _fits(self, tree: WorkTree, file: _LfsFile) -> bool:
        if self._taken < MAX_FILES and (size := sum(file.sizes.values())) <= self._room:
            self._room, self._taken = self._room - size, self._taken + 1
            return True
        too_large = f"with it the checkout {over_limit(Limit.LFS, self._settings.limits[Limit.LFS])}"
        why = too_large if self._taken < MAX_FILES else f"the limit is {MAX_FILES} files"
        self._leave_out(tree, file, f"{why}. The config's `lfs` can choose fewer")
        return False

    def _leave_out(
        self, tree: WorkTree, file: _LfsFile, why: str, when: GapWhen = GapWhen.TESTS_ARE_DUE
    ) -> None:
        self.missing.append(MissingFiles(tree.prefix + file.path, f"{_NOT_DOWNLOADED}: {why}", when))


def _has(file: Path, size: int) -> bool:
    return file.exists() and file.stat().st_size == size


def _parse(content: bytes) -> _Pointer | None:
    match = _POINTER.fullmatch(content)
    return _Pointer(match[1].decode(), int(match[2])) if match else None


async def _lfs_files(tree: WorkTree) -> list[_LfsFile]:
    if not any(each.path.endswith(".gitattributes") for each in tree.files):
        return []
    listing = await tree.git("ls-files", "-z", "--", ":(attr:filter=lfs)", env=tree.git.in_tree)
    tracked = set(os.fsdecode(listing).split("\0"))
    small = [each for each in tree.files if each.path in tracked and each.size <= _MAX_POINTER_BYTES]
    pointers = await asyncio.to_thread(_read_pointers, tree.root, small)
    at_base = (
        {each.path: each for each in await list_files(tree.git, tree.base)} if pointers and tree.base else {}
    )
    files = []
    for file, pointer in pointers.items():
        old = at_base.get(file.path, file)
        is_replaced = old.blob != file.blob and 0 < old.size <= _MAX_POINTER_BYTES
        was = _parse(await tree.git("cat-file", "blob", old.blob)) if is_replaced else None
        files.append(_LfsFile(file.path, pointer, (was, old.blob) if was else None))
    return files


def _read_pointers(root: Path, files: Sequence[TreeFile]) -> dict[TreeFile, _Pointer]:
    # No link may be followed, here or when the content is written.
    real = root.resolve()
    plain = (each for each in files if (real / each.path).resolve() == real / each.path)
    return {
        e: found
        for e in plain
        if (real / e.path).is_file() and (found := _parse((real / e.path).read_bytes()))
    }


async def _named_in(tree: WorkTree, names: Collection[str]) -> set[str]:
    """Those of the names that stand, as whole words, in the tree's code or configs."""
    listed = tree.git.store / "lfs-names"
    listed.write_bytes(os.fsencode("\n".join(name for name in names if name.isprintable())))
    options = ("-I", "-h", "--only-matching", "--word-regexp", "--fixed-strings", "-f", str(listed))
    try:
        found = await tree.git("grep", *options, tree.commit, "--", *_CODE_AND_CONFIGS, success=(0, 1))
    except OutputTooLarge:
        return set(names)
    return set(os.fsdecode(found).splitlines())


async def _put_in_place(tree: WorkTree, files: Sequence[_LfsFile], objects: Path) -> None:
    for each in files:
        await asyncio.to_thread(shutil.copyfile, objects / each.pointer.oid, tree.root / each.path)
        if each.old:
            # A run on the base commit reads its files from git, and must get the content too.
            old, pointer_id = each.old
            (content,) = await tree.git.words("hash-object", "-w", "--no-filters", str(objects / old.oid))
            await tree.git("update-ref", f"refs/replace/{pointer_id}", content)
    if files:
        # Or the review would count each file as changed.
        paths = [each.path for each in files]
        await tree.git("update-index", "--assume-unchanged", "--", *paths, env=tree.git.in_tree)
