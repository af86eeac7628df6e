"""Checks out a commit's submodules, from the same GitHub only.

A pull request writes `.gitmodules`, so git never acts on that file. We take only repositories' names from it.
"""

import hashlib
import posixpath
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from yarl import URL

from bot.diagnose.missing_files import GapWhen, MissingFiles
from bot.sandbox.checkout import (
    Checkout,
    TreeFile,
    clone_empty,
    list_files,
    mirrors,
    size_on_disk,
    write_files,
)
from bot.sandbox.disk_cache import remove_folder
from bot.sandbox.git import FetchFailed, Git, GitFailed
from bot.sandbox.mirror import Remote, fetch_commit, using_mirror
from bot.sandbox.process import OutputTooLarge
from bot.sandbox.settings import PRIVATE_SUBMODULES, Limit, ReviewStopped, SandboxSettings, over_limit
from bot.sandbox.work_tree import WorkTree

# Nested ones count too.
MAX_SUBMODULES = 100
_LEAVE_OUT = "The config's `submodules` can leave it out"
_SCP_FORM = re.compile(r"^([\w.-]+@)?([\w.-]+):(?!//)/?")


def repository_named_by(address: str, parent: str, web_url: str) -> str | None:
    """The OWNER/NAME that a submodule's address stands for. None if it is not on the GitHub at `web_url`."""
    if address.startswith(("./", "../")):
        path = posixpath.normpath(f"{parent}/{address}")
    else:
        try:
            url, home = URL(_SCP_FORM.sub(r"ssh://\2/", address)), URL(web_url)
        except ValueError:
            return None
        ports = (home.explicit_port, home.port)
        is_same_port = url.explicit_port in ports or not url.scheme.startswith("http")
        if (url.host or "").removeprefix("www.") != home.host or not is_same_port:
            return None
        path = url.path
    name = path.strip("/").removesuffix(".git")
    return name if re.fullmatch(r"\w[\w.-]*/(?!\.+$)[\w.-]+", name, re.ASCII) else None


class SubmoduleFetcher:
    """Fills the submodules of one checkout. Afterwards `trees` has each one, and `missing` those left out."""

    def __init__(
        self,
        checkout: Checkout,
        settings: SandboxSettings,
        web_url: str,
        remote_of: Callable[[str], Awaitable[Remote]],
        is_wanted: Callable[[str], bool],
    ) -> None:
        self._checkout, self._settings, self._web_url = checkout, settings, web_url
        self._remote_of, self._is_wanted = remote_of, is_wanted
        self._room = settings.limits[Limit.CHECKOUT] - size_on_disk(checkout.files)
        self._deadline, self._tried = time.monotonic() + checkout.git.timeout, 0
        self.trees: list[WorkTree] = []
        self.missing: list[MissingFiles] = []

    async def fill(self, tree: WorkTree) -> None:
        links = [
            each for each in tree.files if each.is_submodule and self._is_wanted(tree.prefix + each.path)
        ]
        if not links:
            return
        addresses = await _addresses(tree)
        at_base = await _links_at_base(tree)
        for link in links:
            old = at_base.get(link.path)
            try:
                inner = await self._check_out(tree, link, old, addresses.get(link.path))
            except (ReviewStopped, FetchFailed) as error:
                when = GapWhen.TESTS_ARE_DUE if old == link.blob else GapWhen.ALWAYS
                why = f"this submodule was not checked out: {error}. {_LEAVE_OUT}"
                self.missing.append(MissingFiles(tree.prefix + link.path, why, when))
            else:
                self.trees.append(inner)
                await self.fill(inner)

    async def _check_out(
        self, tree: WorkTree, link: TreeFile, old: str | None, address: str | None
    ) -> WorkTree:
        name, root = self._admit(tree, link, address), tree.root / link.path
        remote, git = await self._remote_of(name), replace(tree.git, store=root / ".git")

        async def fetch(mirror: Git) -> str | None:
            await fetch_commit(mirror, remote, link.blob)
            # The base may have had another repository at this path.
            with suppress(GitFailed):
                await fetch_commit(mirror, remote, old or link.blob)
                return old
            return None

        async def populate(base: str | None) -> WorkTree:
            files = await list_files(mirror, link.blob)
            if size_on_disk(files) > self._room:
                allowed = self._settings.limits[Limit.CHECKOUT]
                raise ReviewStopped(f"with it the checkout {over_limit(Limit.CHECKOUT, allowed)}")
            self._room -= size_on_disk(files)
            await clone_empty(git, mirror.store, links=True)
            await write_files(git, link.blob)
            return WorkTree(name, f"{tree.prefix}{link.path}/", git, link.blob, files, base)

        # No two repositories share a mirror. A private one's is not used once the operator unlists it.
        key = repr(
            (self._checkout.source.repository_id, name.lower(), self._settings.is_private_submodule(name))
        )
        async with mirrors(self._settings).hold(hashlib.sha256(key.encode()).hexdigest()) as entry:
            mirror = replace(git, store=entry.folder, lock=entry.lock)
            try:
                return await using_mirror(entry, mirror, remote, fetch, populate)
            except GitFailed:
                await remove_folder(root)
                root.mkdir()
                raise FetchFailed(
                    f"GitHub did not give commit {link.blob[:7]} of {name}. If that repository is private, "
                    f"the service must list it in {PRIVATE_SUBMODULES}; if not, press Re-run"
                ) from None

    def _admit(self, tree: WorkTree, link: TreeFile, address: str | None) -> str:
        """The submodule's repository. Raises ReviewStopped if it may not be fetched."""
        if address is None:
            raise ReviewStopped("`.gitmodules` gives no address for it")
        if not (name := repository_named_by(address, tree.repository, self._web_url)):
            raise ReviewStopped(f"it is not on {self._web_url}")
        # A crafted commit can have a submodule at the same path as a link, or as other files.
        place = tree.root.resolve() / link.path
        if place.resolve() != place or not place.is_dir() or any(place.iterdir()):
            raise ReviewStopped("other files have the same path")
        self._tried += 1
        if self._tried > MAX_SUBMODULES:
            raise ReviewStopped(f"there are more than {MAX_SUBMODULES}")
        if time.monotonic() > self._deadline:
            raise ReviewStopped(f"those before it took more than {self._checkout.git.timeout:g} s")
        return name


async def _links_at_base(tree: WorkTree) -> dict[str, str]:
    """Each submodule's commit, by its path."""
    files = await list_files(tree.git, tree.base) if tree.base else ()
    return {each.path: each.blob for each in files if each.is_submodule}


async def _addresses(tree: WorkTree) -> dict[str, str]:
    """Each submodule's address, by its path."""
    listing = b""
    with suppress(GitFailed, OutputTooLarge):
        listing = await tree.git(
            "config", "--no-includes", "-z", "--list", "--blob", f"{tree.commit}:.gitmodules"
        )
    values = dict(each.partition("\n")[::2] for each in listing.decode(errors="replace").split("\0"))
    paths = {key.removesuffix(".path"): path for key, path in values.items() if key.endswith(".path")}
    return {path.strip("/"): values[f"{key}.url"] for key, path in paths.items() if f"{key}.url" in values}
