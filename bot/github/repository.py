"""Reads a repository through the API: pull requests, permissions, refs and files."""

import base64
from collections.abc import Sequence
from urllib.parse import quote, urlencode

from pydantic import RootModel

from bot.github.client import Client
from bot.github.events import Sha, nested
from bot.github.transport import ignore_not_found
from bot.model import Frozen
from bot.policy import CONFIG_PATH, CONFIG_PATHS, MAX_CONFIG_BYTES, ConfigError, Policy, parse_policy

# GitHub lists no more files of a pull request than this.
MAX_FILES = 3000
MAX_COMPARED_FILES = 300


class _PullLabel(Frozen):
    name: str


class Pull(Frozen):
    state: str
    draft: bool = False
    # None once the account, or the fork, is deleted.
    author: str | None = nested("user", "login", default=None)
    head_repository: int | None = nested("head", "repo", "id", default=None)
    head: Sha = nested("head", "sha")
    base_repository: int = nested("base", "repo", "id")
    base_branch: str = nested("base", "ref")
    base: Sha = nested("base", "sha")
    default_branch: str = nested("base", "repo", "default_branch")
    labels: tuple[_PullLabel, ...] = ()
    changed_files: int = 0
    review_comments: int = 0
    locked: bool = False

    @property
    def label_names(self) -> frozenset[str]:
        """The labels in lower case, as GitHub ignores their case."""
        return frozenset(label.name.lower() for label in self.labels)

    def has_label(self, name: str) -> bool:
        return name.lower() in self.label_names

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    @property
    def from_fork(self) -> bool:
        return self.head_repository != self.base_repository


class _Permission(Frozen):
    permission: str


async def read_pull(client: Client, number: int) -> Pull:
    return await client.get(f"pulls/{number}", Pull)


async def can_write(client: Client, login: str | None) -> bool:
    if login:
        with ignore_not_found:
            reply = await client.get(f"collaborators/{quote(login, safe='')}/permission", _Permission)
            return reply.permission in ("admin", "write")
    return False


class _GitRef(Frozen):
    sha: str = nested("object", "sha")


class _RepositoryInfo(Frozen):
    default_branch: str


async def read_ref(client: Client, ref: str) -> str | None:
    """The commit that a full ref names. None if there is no such ref."""
    with ignore_not_found:
        return (await client.get(f"git/ref/{quote(ref.removeprefix('refs/'))}", _GitRef)).sha
    return None


async def default_branch(client: Client) -> str:
    return (await client.get("", _RepositoryInfo)).default_branch


class _FileContent(Frozen):
    size: int
    content: str = ""


# A file, or the listing of a folder.
_Contents = RootModel[_FileContent | list[object]]


class _ChangedFile(Frozen):
    filename: str
    previous_filename: str | None = None
    # GitHub leaves it out for a binary file and for a large diff.
    patch: str | None = None


class ConfigFile(Frozen):
    path: str = CONFIG_PATH
    content: bytes = b""

    def parsed(self) -> tuple[Policy, str | None]:
        """The config. If it is not valid, the defaults and what is wrong with it."""
        try:
            return parse_policy(self.content, self.path), None
        except ConfigError as error:
            return Policy(), str(error)


async def read_config(client: Client, ref: str | None = None) -> ConfigFile:
    """The config file at a commit or a branch, by default the default branch. Empty if there is none."""
    query = f"?{urlencode({'ref': ref})}" if ref else ""
    for path in CONFIG_PATHS:
        with ignore_not_found:
            file = (await client.get(f"contents/{quote(path)}{query}", _Contents)).root
            if not isinstance(file, _FileContent):
                break
            # A very large file comes with no content, and must not read as an empty one.
            is_whole = file.size <= MAX_CONFIG_BYTES
            content = base64.b64decode(file.content) if is_whole else b" " * (MAX_CONFIG_BYTES + 1)
            return ConfigFile(path=path, content=content)
    return ConfigFile()


async def read_policy(client: Client, branch: str | None = None) -> tuple[Policy, str | None]:
    return (await read_config(client, branch)).parsed()


class _Comparison(Frozen):
    merge_base: str = nested("merge_base_commit", "sha")
    files: tuple[_ChangedFile, ...] = ()


async def merge_base(client: Client, base: str, head: str) -> str | None:
    """The commit where two commits part. None if they share no history."""
    with ignore_not_found:
        return (await client.get(f"compare/{base}...{head}?per_page=1", _Comparison)).merge_base
    return None


async def paths_between(client: Client, base: str, head: str) -> list[str] | None:
    """The paths that `head` changes. None if there may be more than GitHub lists."""
    comparison = await client.get(f"compare/{base}...{head}?per_page=1", _Comparison)
    return _paths(comparison.files, MAX_COMPARED_FILES)


class ListedPull(Frozen):
    number: int
    draft: bool = False
    head: Sha = nested("head", "sha")
    is_archived: bool = nested("base", "repo", "archived", default=False)


async def open_pulls(client: Client) -> list[ListedPull]:
    """The open pull requests, the most recently updated first."""
    return await client.pages("pulls?state=open&sort=updated&direction=desc&per_page=100", ListedPull)


class _PullActivity(Frozen):
    event: str
    actor: str | None = nested("actor", "login", default=None)
    label: str = nested("label", "name", default="")


async def who_labeled(client: Client, pull: int, label: str) -> str | None:
    """Who last added the label."""
    events = await client.pages(f"issues/{pull}/events?per_page=100", _PullActivity)
    added = [each for each in events if each.event == "labeled" and each.label.lower() == label.lower()]
    return added[-1].actor if added else None


async def changed_paths(client: Client, pull: int) -> list[str] | None:
    """The paths that a pull request changes. None if there may be more than GitHub lists."""
    return _paths(await _files(client, pull), MAX_FILES)


def _paths(files: Sequence[_ChangedFile], most: int) -> list[str] | None:
    paths = [path for file in files for path in (file.filename, file.previous_filename) if path]
    return paths if len(files) < most else None


async def read_patches(client: Client, pull: int) -> dict[str, str]:
    """Each changed file's hunks, as GitHub shows them."""
    return {file.filename: file.patch for file in await _files(client, pull) if file.patch}


async def _files(client: Client, pull: int) -> list[_ChangedFile]:
    return await client.pages(f"pulls/{pull}/files?per_page=100", _ChangedFile)
