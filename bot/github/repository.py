"""A pull request as it is now, and who may write to its repository."""

import base64
from http import HTTPStatus
from urllib.parse import quote, urlencode

from pydantic import AliasPath, Field

from bot.github.client import Client
from bot.github.events import Sha
from bot.github.transport import Refused, ignore_not_found
from bot.model import Frozen
from bot.policy import CONFIG_PATH, MAX_CONFIG_BYTES, ConfigError, Policy, parse_policy

# GitHub lists no more of a pull request.
MAX_FILES = 3000


class _PullLabel(Frozen):
    name: str


class Pull(Frozen):
    state: str
    draft: bool = False
    # None once the account, or the fork, is deleted.
    author: str | None = Field(default=None, validation_alias=AliasPath("user", "login"))
    head_repository: int | None = Field(default=None, validation_alias=AliasPath("head", "repo", "id"))
    head: Sha = Field(validation_alias=AliasPath("head", "sha"))
    base_repository: int = Field(validation_alias=AliasPath("base", "repo", "id"))
    base_branch: str = Field(validation_alias=AliasPath("base", "ref"))
    base: Sha = Field(validation_alias=AliasPath("base", "sha"))
    default_branch: str = Field(validation_alias=AliasPath("base", "repo", "default_branch"))
    labels: tuple[_PullLabel, ...] = ()
    changed_files: int = 0
    review_comments: int = 0
    locked: bool = False

    @property
    def label_names(self) -> frozenset[str]:
        """In lower case, as GitHub ignores the case of a label's name."""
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
    return Pull.model_validate(await client.get(f"pulls/{number}"))


async def can_write(client: Client, login: str) -> bool:
    with ignore_not_found():
        reply = await client.get(f"collaborators/{quote(login, safe='')}/permission")
        return _Permission.model_validate(reply).permission in ("admin", "write")
    return False


class _GitRef(Frozen):
    sha: str = Field(validation_alias=AliasPath("object", "sha"))


class _RepositoryInfo(Frozen):
    default_branch: str


async def read_ref(client: Client, ref: str) -> str | None:
    """The commit that a full ref names. None if there is no such ref."""
    with ignore_not_found():
        return _GitRef.model_validate(await client.get(f"git/ref/{quote(ref.removeprefix('refs/'))}")).sha
    return None


async def default_branch(client: Client) -> str:
    return _RepositoryInfo.model_validate(await client.get("")).default_branch


class _FileContent(Frozen):
    size: int
    content: str = ""


class _ChangedFile(Frozen):
    filename: str
    previous_filename: str | None = None
    # GitHub leaves it out for a binary file and for a large diff.
    patch: str | None = None


async def read_policy(client: Client, branch: str) -> Policy:
    """The config at the tip of a branch. Raises ConfigError."""
    try:
        reply = await client.get(f"contents/{quote(CONFIG_PATH)}?{urlencode({'ref': branch})}")
    except Refused as refusal:
        if refusal.status == HTTPStatus.NOT_FOUND:
            return Policy()
        raise
    if isinstance(reply, list):
        # A folder of that name.
        return Policy()
    file = _FileContent.model_validate(reply)
    # A very large file comes with no content, and must not read as an empty one.
    if file.size > MAX_CONFIG_BYTES:
        raise ConfigError(f"{CONFIG_PATH}: larger than {MAX_CONFIG_BYTES // 1024} KiB")
    return parse_policy(base64.b64decode(file.content))


async def changed_paths(client: Client, pull: int) -> list[str] | None:
    """None if there may be more than GitHub lists."""
    files = await _files(client, pull)
    paths = [path for file in files for path in (file.filename, file.previous_filename) if path]
    return paths if len(files) < MAX_FILES else None


async def read_patches(client: Client, pull: int) -> dict[str, str]:
    """Each changed file's hunks, as GitHub shows them."""
    return {file.filename: file.patch for file in await _files(client, pull) if file.patch}


async def _files(client: Client, pull: int) -> list[_ChangedFile]:
    return [
        _ChangedFile.model_validate(file) for file in await client.pages(f"pulls/{pull}/files?per_page=100")
    ]
