"""Adds to a checkout what its commit only points to: submodules and LFS files."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from bot.diagnose.missing_files import MissingFiles
from bot.github.client import Client
from bot.github.lfs import download_objects
from bot.github.transport import Refused
from bot.policy import Policy
from bot.policy.patterns import matcher
from bot.sandbox.checkout import Checkout
from bot.sandbox.git import FetchFailed
from bot.sandbox.lfs import LfsFetcher
from bot.sandbox.mirror import Remote
from bot.sandbox.settings import SandboxSettings
from bot.sandbox.submodules import SubmoduleFetcher
from bot.sandbox.work_tree import WorkTree


async def fetch_linked_files(
    checkout: Checkout, client: Client, policy: Policy, settings: SandboxSettings
) -> tuple[Checkout, list[MissingFiles]]:
    source, remote_of = checkout.source, partial(_remote, client, settings)
    base = source.base_commit or checkout.fork_point
    top = WorkTree(client.repository.name, "", checkout.git, source.head, checkout.files, base)
    web_url = client.app.credentials.web_url
    submodules = SubmoduleFetcher(checkout, settings, web_url, remote_of, matcher(policy.submodules))
    await submodules.fill(top)

    async def download(tree: WorkTree, sizes: Mapping[str, int], folder: Path) -> Mapping[str, str]:
        remote = await remote_of(tree.repository)
        return await download_objects(
            client.app.session, remote.url, remote.token, sizes, folder, tree.git.timeout
        )

    lfs = LfsFetcher(top, f"{source.repository_id}-lfs", settings, download, policy.lfs)
    for tree in (top, *submodules.trees):
        await lfs.fill(tree)
    paths = tuple(tree.prefix.removesuffix("/") for tree in submodules.trees)
    return replace(checkout, submodules=paths), [*submodules.missing, *lfs.missing]


async def _remote(client: Client, settings: SandboxSettings, name: str) -> Remote:
    """The repository's own token reads only it and public ones.

    Any pull request can add a submodule and print it, so only the operator can open a private one to reviews.
    """
    url = f"{client.app.credentials.web_url}/{name}.git"
    if not settings.is_private_submodule(name):
        return Remote(url, await client.git_token())
    try:
        installation = client.repository.installation
        return Remote(url, await client.app.reading_token(installation, "contents", name.partition("/")[2]))
    except Refused:
        raise FetchFailed(f"the App is not installed on {name} under the same account") from None
