"""The report that a workflow run leaves. The pull request's code could write any byte of it."""

import asyncio
import io
import zipfile
from http import HTTPStatus

from pydantic import ValidationError

from bot.github.client import Client
from bot.github.transport import Refused
from bot.model import Frozen, Report, Verdict
from bot.policy import MAX_COUNT

ARTIFACT = "ranksweep-report"
MEMBER = "report.json"
MAX_ZIP_BYTES = 8 * 1024 * 1024
MAX_REPORT_BYTES = 16 * 1024 * 1024

_SEE_THE_LOG = "See the run's log, and check that nothing else in the workflow writes this artifact"
_FEWER_TESTS = "Select fewer tests with `paths` or `exclude`"
_TOO_LARGE = f"the artifact is larger than {MAX_ZIP_BYTES >> 20} MiB. {_FEWER_TESTS}"
_EXPIRED = "the artifact has expired. Press Re-run"


class BadArtifact(Exception):
    """The message gives the cause and what to do."""


class _Artifact(Frozen):
    id: int
    size_in_bytes: int
    expired: bool


async def fetch_report(client: Client, run: int, head: str) -> Report | None:
    """None if the run left no artifact."""
    listing = await client.pages(f"actions/runs/{run}/artifacts?name={ARTIFACT}", "artifacts")
    artifact = max(map(_Artifact.model_validate, listing), key=lambda each: each.id, default=None)
    if artifact is None:
        return None
    if artifact.expired or artifact.size_in_bytes > MAX_ZIP_BYTES:
        raise BadArtifact(_EXPIRED if artifact.expired else _TOO_LARGE)
    try:
        archive = await client.download(f"actions/artifacts/{artifact.id}/zip", MAX_ZIP_BYTES)
    except Refused as refusal:
        if refusal.status == HTTPStatus.GONE:
            raise BadArtifact(_EXPIRED) from None
        raise
    if archive is None:
        raise BadArtifact(_TOO_LARGE)
    return await asyncio.to_thread(unpack_report, archive, head)


def unpack_report(archive: bytes, head: str) -> Report:
    try:
        report = Report.model_validate_json(_member(archive))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = "".join(f"{step}: " for step in problem["loc"][:1])
        raise BadArtifact(f"{MEMBER} is not a report ({place}{problem['msg']}). {_SEE_THE_LOG}") from None
    if len(report.counts) > MAX_COUNT:
        raise BadArtifact(f"{MEMBER} has more than {MAX_COUNT} counts. {_SEE_THE_LOG}")
    # A review that broke before it read the checkout knows no commit, and its cause is worth keeping.
    broke_early = report.head is None and report.verdict is Verdict.COULD_NOT_CHECK and not report.findings
    if report.head != head and not broke_early:
        found = f"commit {report.head[:12]}" if report.head else "no commit"
        raise BadArtifact(
            f"the report is for {found}, not {head[:12]}. The workflow must check out its `head` input"
        )
    return report.model_copy(update={"head": head})


def _member(archive: bytes) -> bytes:
    """In memory, and never more than the limit, whatever size the archive claims."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as folder:
            entry = folder.getinfo(MEMBER)
            # zipfile does not bound what the other methods unpack in one step.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile
            with folder.open(entry) as member:
                content = member.read(MAX_REPORT_BYTES + 1)
    except KeyError:
        raise BadArtifact(f"the artifact holds no {MEMBER}. {_SEE_THE_LOG}") from None
    except Exception:
        # A damaged archive raises errors of many kinds, from zipfile, zlib and struct.
        raise BadArtifact(f"the artifact is not a zip file that can be read. {_SEE_THE_LOG}") from None
    if len(content) > MAX_REPORT_BYTES:
        raise BadArtifact(f"{MEMBER} unpacks to more than {MAX_REPORT_BYTES >> 20} MiB. {_FEWER_TESTS}")
    return content
