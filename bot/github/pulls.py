"""A pull request as it is now, and who may write to its repository."""

from urllib.parse import quote

from pydantic import AliasPath, Field

from bot.github.client import Client
from bot.github.events import Sha
from bot.github.transport import unless_gone
from bot.model import Frozen


class _Label(Frozen):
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
    labels: tuple[_Label, ...] = ()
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


class _Access(Frozen):
    permission: str


async def read_pull(client: Client, number: int) -> Pull:
    return Pull.model_validate(await client.get(f"pulls/{number}"))


async def can_write(client: Client, login: str) -> bool:
    with unless_gone():
        reply = await client.get(f"collaborators/{quote(login, safe='')}/permission")
        return _Access.model_validate(reply).permission in ("admin", "write")
    return False
