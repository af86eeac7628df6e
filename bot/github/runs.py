"""Starts, finds and cancels workflow runs, and downloads their reports.

A report is untrusted: the pull request's code could write any byte of it.
"""

import asyncio
import io
import zipfile
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import quote, urlencode

from pydantic import ValidationError

from bot.github.client import Client
from bot.github.transport import ignore_not_found, ignore_refusal
from bot.model import Frozen, Report, Verdict
from bot.policy.fields import MAX_COUNT

# Seconds by which our clock may differ from GitHub's.
CLOCK_SKEW = 600
PAGE = 100
ARTIFACT = "ranksweep-report"
MEMBER = "report.json"
MAX_ZIP_BYTES = 8 * 1024 * 1024
MAX_REPORT_BYTES = 16 * 1024 * 1024

_SEE_THE_LOG = "See the run's log, and check that nothing else in the workflow writes this artifact"
_FEWER_TESTS = "Select fewer tests with `paths` or `exclude`"
_TOO_LARGE = f"the artifact is larger than {MAX_ZIP_BYTES >> 20} MiB. {_FEWER_TESTS}"
_EXPIRED = "the artifact has expired. Press Re-run"


class WorkflowRun(Frozen):
    id: int
    event: str
    display_title: str
    status: str | None
    conclusion: str | None

    @property
    def is_running(self) -> bool:
        return self.status == "in_progress"

    @property
    def has_ended(self) -> bool:
        return self.status == "completed"


class _WorkflowStep(Frozen):
    name: str
    conclusion: str | None


class _WorkflowJob(Frozen):
    steps: tuple[_WorkflowStep, ...] = ()


class _Dispatched(Frozen):
    workflow_run_id: int


class _RunList(Frozen):
    workflow_runs: tuple[WorkflowRun, ...] = ()


async def dispatch_workflow(
    client: Client, workflow: str, ref: str, inputs: Mapping[str, str], before: Callable[[], Awaitable[None]]
) -> int | None:
    """Starts a run at every call, and gives its id. Enterprise Server gives none, so `find_run` must look."""
    path, body = f"{_path(workflow)}/dispatches", {"ref": ref, "inputs": inputs}
    # A server may refuse the key that it does not know. Then no run has started.
    with ignore_refusal(HTTPStatus.UNPROCESSABLE_ENTITY):
        reply = await client.post(path, {**body, "return_run_details": True}, before)
        return _Dispatched.model_validate(reply).workflow_run_id if reply else None
    await client.post(path, body, before)
    return None


async def find_run(client: Client, workflow: str, tag: str, since: float) -> WorkflowRun | None:
    """Finds a run by the tag in its title. Only dispatched runs count, as anyone can title other kinds."""

    def ours(listing: Iterable[WorkflowRun]) -> WorkflowRun | None:
        tagged = (run for run in listing if run.event == "workflow_dispatch" and tag in run.display_title)
        return min(tagged, key=lambda run: run.id, default=None)

    created = f">={datetime.fromtimestamp(since - CLOCK_SKEW, UTC):%Y-%m-%dT%H:%M:%SZ}"
    path = f"{_path(workflow)}/runs?per_page={PAGE}"
    with ignore_not_found:
        # A filtered list can be stale for days, so it serves only for what the newest page cannot hold.
        newest = (await client.get(path, _RunList)).workflow_runs
        if (run := ours(newest)) or len(newest) < PAGE:
            return run
        return ours(
            await client.pages(f"{path}&{urlencode({'created': created})}", WorkflowRun, "workflow_runs")
        )
    return None


async def read_run(client: Client, run: int) -> WorkflowRun | None:
    """Reads a run. None if someone has deleted it."""
    with ignore_not_found:
        return await client.get(f"actions/runs/{run}", WorkflowRun)
    return None


async def failed_step(client: Client, run: int) -> str | None:
    jobs = await client.pages(f"actions/runs/{run}/jobs?per_page=100", _WorkflowJob, "jobs")
    return next((step.name for job in jobs for step in job.steps if step.conclusion == "failure"), None)


async def cancel_run(client: Client, run: int, force: bool) -> None:
    # A conflict means that the run has just ended. One that we may not cancel ends at its timeout.
    with ignore_refusal(HTTPStatus.CONFLICT, HTTPStatus.FORBIDDEN):
        await client.post(f"actions/runs/{run}/{'force-cancel' if force else 'cancel'}")


def _path(workflow: str) -> str:
    return f"actions/workflows/{quote(workflow, safe='')}"


class BadArtifact(Exception):
    """The artifact holds no usable report. The message gives the cause and what to do."""


class _Artifact(Frozen):
    id: int
    size_in_bytes: int
    expired: bool


async def fetch_report(client: Client, run: int, head: str) -> Report | None:
    """None if the run left no artifact."""
    listing = await client.pages(f"actions/runs/{run}/artifacts?name={ARTIFACT}", _Artifact, "artifacts")
    artifact = max(listing, key=lambda each: each.id, default=None)
    if artifact is None:
        return None
    if artifact.expired or artifact.size_in_bytes > MAX_ZIP_BYTES:
        raise BadArtifact(_EXPIRED if artifact.expired else _TOO_LARGE)
    with ignore_refusal(HTTPStatus.GONE):
        archive = await client.download(f"actions/artifacts/{artifact.id}/zip", MAX_ZIP_BYTES)
        if archive is None:
            raise BadArtifact(_TOO_LARGE)
        return await asyncio.to_thread(unpack_report, archive, head)
    raise BadArtifact(_EXPIRED)


def unpack_report(archive: bytes, head: str) -> Report:
    try:
        report = Report.model_validate_json(_member(archive))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = "".join(f"{step}: " for step in problem["loc"][:1])
        raise BadArtifact(f"{MEMBER} is not a report ({place}{problem['msg']}). {_SEE_THE_LOG}") from None
    if len(report.counts) > MAX_COUNT:
        raise BadArtifact(f"{MEMBER} has more than {MAX_COUNT} counts. {_SEE_THE_LOG}")
    # Accept a report with no commit if the review failed before it read the checkout: it names the cause.
    broke_early = report.head is None and report.verdict is Verdict.COULD_NOT_CHECK and not report.findings
    if report.head != head and not broke_early:
        found = f"commit {report.head[:12]}" if report.head else "no commit"
        raise BadArtifact(
            f"the report is for {found}, not {head[:12]}. The workflow must check out its `head` input"
        )
    return report.model_copy(update={"head": head})


def _member(archive: bytes) -> bytes:
    """Reads the report from the zip in memory, up to the size limit, whatever size the zip claims."""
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
