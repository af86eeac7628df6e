"""Downloads Git LFS objects from GitHub, through its batch API."""

import asyncio
import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path

import aiohttp
from pydantic import ValidationError
from yarl import URL

from bot.github.events import nested
from bot.model import Frozen

# GitHub takes no more in one call.
_BATCH = 100
_MEDIA_TYPE = "application/vnd.git-lfs+json"


class _Object(Frozen):
    oid: str
    address: str | None = nested("actions", "download", "href", default=None)
    headers: dict[str, str] = nested("actions", "download", "header", default={})
    error: str = nested("error", "message", default="it gave no address")


class _Batch(Frozen):
    objects: tuple[_Object, ...]


async def download_objects(
    session: aiohttp.ClientSession,
    git_url: str,
    token: str,
    sizes: Mapping[str, int],
    folder: Path,
    seconds: float,
) -> dict[str, str]:
    """Writes each object to a file named by its id. Returns why, for each one that it could not."""
    failures, oids = dict.fromkeys(sizes, "GitHub did not list it"), list(sizes)
    try:
        async with asyncio.timeout(seconds):
            for start in range(0, len(oids), _BATCH):
                batch = {oid: sizes[oid] for oid in oids[start : start + _BATCH]}
                for each in await _locate(session, git_url, token, batch):
                    if why := await _download(session, each, batch[each.oid], folder):
                        failures[each.oid] = why
                    else:
                        failures.pop(each.oid, None)
    except (aiohttp.ClientError, TimeoutError, ValidationError) as error:
        # Not its message, which may quote a signed address.
        status = error.status if isinstance(error, aiohttp.ClientResponseError) else None
        cause = f"status {status}" if status else type(error).__name__
        return dict.fromkeys(failures, f"the download from GitHub failed ({cause}). Press Re-run")
    return failures


async def _locate(
    session: aiohttp.ClientSession, git_url: str, token: str, sizes: Mapping[str, int]
) -> list[_Object]:
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    headers = {"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE, "Authorization": f"Basic {basic}"}
    objects = [{"oid": oid, "size": size} for oid, size in sizes.items()]
    body = {"operation": "download", "transfers": ["basic"], "objects": objects}
    url = f"{git_url}/info/lfs/objects/batch"
    async with session.post(url, json=body, headers=headers, raise_for_status=True) as reply:
        return [each for each in _Batch.model_validate_json(await reply.read()).objects if each.oid in sizes]


async def _download(session: aiohttp.ClientSession, found: _Object, size: int, folder: Path) -> str | None:
    """Our token is not sent, as the address is a storage service's. Returns what was wrong, if anything."""
    if found.address is None:
        return f"GitHub says: {found.error[:200]}"
    digest, draft = hashlib.sha256(), folder / "draft"
    url, unlimited = URL(found.address, encoded=True), aiohttp.ClientTimeout()
    async with session.get(url, headers=found.headers, timeout=unlimited, raise_for_status=True) as reply:
        with draft.open("wb") as file:
            while file.tell() <= size and (chunk := await reply.content.readany()):
                digest.update(chunk)
                file.write(chunk)
            is_right = (file.tell(), digest.hexdigest()) == (size, found.oid)
    if not is_right:
        return "its content does not match its pointer"
    draft.rename(folder / found.oid)
    return None
