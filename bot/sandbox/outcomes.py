"""The outcome cache of `ranksweep check`, kept between the reviews of one pull request.

Each review unpacks a copy into its own scratch folder, where the disk limit counts it and no other review
sees it. Between reviews it is one archive, whose contents the host never looks at.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bot.analysis.cache import VARIABLE
from bot.sandbox.disk_cache import PLAIN_ENV, DiskCache
from bot.sandbox.entry import OUTCOMES
from bot.sandbox.process import started
from bot.sandbox.settings import Limit, SandboxSettings

OFF = {VARIABLE: "off"}

_ARCHIVE = "outcomes.tar"
# An archive may take an eighth of the disk limit, as small files take five times their size unpacked.
_SHARE = 8
_CHUNK = 2**16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutcomeArchive:
    settings: SandboxSettings
    name: str
    # The archive to start from, linked into the job's folder.
    seed: Path | None
    is_own: bool = True

    async def keep(self, scratch: str, descriptors: Sequence[int] = ()) -> None:
        """Archives the cache that a finished review left in `scratch`. One that is too large is dropped."""
        try:
            await self._keep(scratch, descriptors)
        except OSError as error:
            # A full disk must not cost the review its report.
            log.warning("the outcome cache was not kept: %s", error)

    async def _keep(self, scratch: str, descriptors: Sequence[int]) -> None:
        async with _cache(self.settings).hold(self.name) as entry:
            kept = entry.folder / _ARCHIVE
            # Do not bring back a cache that a re-run has discarded meanwhile.
            if self.seed and self.is_own and not (kept.exists() and kept.samefile(self.seed)):
                return
            limit = self.settings.limits[Limit.DISK] // _SHARE
            packed = await _pack(scratch, descriptors, await entry.new_draft() / _ARCHIVE, limit)
            await (entry.publish() if packed else entry.drop())


async def load_outcomes(
    settings: SandboxSettings, repository: int, pull: int, job_folder: Path, others: Sequence[int] = ()
) -> OutcomeArchive:
    """A pull request that has no archive yet starts from the first of `others` that has one."""
    name, seed = f"{repository}-{pull}", job_folder / _ARCHIVE
    for source in (pull, *others):
        async with _cache(settings).hold(f"{repository}-{source}") as entry:
            if entry.folder.exists():
                seed.hardlink_to(entry.folder / _ARCHIVE)
                return OutcomeArchive(settings, name, seed, is_own=source == pull)
    return OutcomeArchive(settings, name, None)


async def discard_outcomes(settings: SandboxSettings, repository: int, pull: int) -> None:
    async with _cache(settings).hold(f"{repository}-{pull}") as entry:
        await entry.drop()


async def expire_outcomes(settings: SandboxSettings, keep_days: float) -> None:
    await _cache(settings).trim(unused_for=keep_days * 86_400)


def _cache(settings: SandboxSettings) -> DiskCache:
    return DiskCache(settings.cache / "pulls", settings.limits[Limit.CACHED_OUTCOMES])


async def _pack(scratch: str, descriptors: Sequence[int], archive: Path, limit: int) -> bool:
    """Writes the archive; False if it fails or is too large. tar follows no link and opens no pipe."""
    command = ["tar", "--create", "--file=-", "--directory", scratch, OUTCOMES]
    async with started(command, PLAIN_ENV, descriptors, quiet=True) as tar:
        assert tar.stdout
        with archive.open("wb") as file:
            # The sandbox may run as another user.
            os.fchmod(file.fileno(), 0o644)
            while chunk := await tar.stdout.read(_CHUNK):
                if file.tell() + len(chunk) > limit:
                    return False
                file.write(chunk)
        return await tar.wait() == 0
