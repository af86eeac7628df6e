"""What is in a repository and in a pull request, without a checkout."""

import base64
from http import HTTPStatus
from urllib.parse import quote, urlencode

from bot.github.client import Client, Refused
from bot.model import Frozen
from bot.policy import CONFIG_PATH, MAX_CONFIG_BYTES, ConfigError, Policy, parse_policy

# GitHub lists no more of a pull request.
MAX_FILES = 3000


class _Content(Frozen):
    size: int
    content: str = ""


class _File(Frozen):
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
    file = _Content.model_validate(reply)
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


async def _files(client: Client, pull: int) -> list[_File]:
    return [_File.model_validate(file) for file in await client.pages(f"pulls/{pull}/files?per_page=100")]
