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
from bot.sandbox.disk import PLAIN
from bot.sandbox.entry import OUTCOMES
from bot.sandbox.limits import Limit
from bot.sandbox.process import started
from bot.sandbox.settings import SandboxSettings
from bot.sandbox.shelf import Shelf

OFF = {VARIABLE: "off"}

_ARCHIVE = "outcomes.tar"
# An archive may take this part of the disk limit. Small files take five times their size once unpacked.
_SHARE = 8
_CHUNK = 2**16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcomes:
    settings: SandboxSettings
    name: str
    # The archive to start from, linked into the job's folder.
    seed: Path | None

    async def keep(self, scratch: str, descriptors: Sequence[int] = ()) -> None:
        """Nothing may still be writing in `scratch`. A cache that cannot be kept whole starts over."""
        try:
            await self._keep(scratch, descriptors)
        except OSError as error:
            # A full disk must not cost the review its report.
            log.warning("the outcome cache was not kept: %s", error)

    async def _keep(self, scratch: str, descriptors: Sequence[int]) -> None:
        async with _shelf(self.settings).hold(self.name) as slot:
            kept = slot.folder / _ARCHIVE
            # What a re-run has discarded meanwhile must not come back.
            if self.seed and not (kept.exists() and kept.samefile(self.seed)):
                return
            most = self.settings.limits[Limit.DISK] // _SHARE
            packed = await _pack(scratch, descriptors, await slot.new_draft() / _ARCHIVE, most)
            await (slot.publish() if packed else slot.drop())


async def borrow(settings: SandboxSettings, repository: int, pull: int, job_folder: Path) -> Outcomes:
    async with _shelf(settings).hold(name := f"{repository}-{pull}") as slot:
        if not slot.folder.exists():
            return Outcomes(settings, name, None)
        seed = job_folder / _ARCHIVE
        seed.hardlink_to(slot.folder / _ARCHIVE)
        return Outcomes(settings, name, seed)


async def discard(settings: SandboxSettings, repository: int, pull: int) -> None:
    async with _shelf(settings).hold(f"{repository}-{pull}") as slot:
        await slot.drop()


async def expire(settings: SandboxSettings, keep_days: float) -> None:
    await _shelf(settings).trim(unused_for=keep_days * 86_400)


def _shelf(settings: SandboxSettings) -> Shelf:
    return Shelf(settings.cache / "pulls", settings.limits[Limit.CACHED_OUTCOMES])


async def _pack(scratch: str, descriptors: Sequence[int], archive: Path, most: int) -> bool:
    """tar follows no link and opens no pipe. A sparse file counts at its full length."""
    command = ["tar", "--create", "--file=-", "--directory", scratch, OUTCOMES]
    async with started(command, PLAIN, descriptors, quiet=True) as tar:
        assert tar.stdout
        with archive.open("wb") as file:
            # The sandbox may run as another user.
            os.fchmod(file.fileno(), 0o644)
            while chunk := await tar.stdout.read(_CHUNK):
                if file.tell() + len(chunk) > most:
                    return False
                file.write(chunk)
        return await tar.wait() == 0
