"""Creates, updates and completes check runs. Each function is safe to call twice."""

from enum import StrEnum
from typing import Literal
from urllib.parse import quote

from bot.github.client import Client
from bot.github.events import nested
from bot.model import Frozen

ANNOTATIONS_PER_CALL = 50
GPU_BUTTON = {
    "label": "Run on GPUs",
    "description": "Approve this commit for the GPU runners",
    "identifier": "gpu",
}
APPROVE_BUTTON = {
    "label": "Approve and run",
    "description": "Run the tests of this commit on CPU",
    "identifier": "approve",
}


class Conclusion(StrEnum):
    SUCCESS = "success"
    NEUTRAL = "neutral"
    FAILURE = "failure"
    ACTION_REQUIRED = "action_required"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"

    @property
    def is_failing(self) -> bool:
        return self in (Conclusion.FAILURE, Conclusion.ACTION_REQUIRED)


class Annotation(Frozen):
    path: str
    start_line: int
    end_line: int
    annotation_level: Literal["notice", "warning", "failure"]
    title: str
    message: str


class CheckResult(Frozen):
    conclusion: Conclusion
    title: str
    summary: str
    annotations: tuple[Annotation, ...] = ()
    gpu_button: bool = False
    approve_button: bool = False


class CheckProgress(Frozen):
    running: bool
    title: str
    summary: str


class _CheckRun(Frozen):
    id: int
    status: str
    external_id: str | None
    annotated: int = nested("output", "annotations_count")
    title: str | None = nested("output", "title", default=None)


async def _checks(client: Client, head: str, name: str) -> list[_CheckRun]:
    query = f"check_name={quote(name)}&app_id={client.app.credentials.app_id}&filter=all&per_page=100"
    return await client.pages(f"commits/{head}/check-runs?{query}", _CheckRun, "check_runs")


async def find_checks(client: Client, head: str, key: str, name: str) -> list[int]:
    """The ids of the check runs with this key. There are two if a create took effect after its retry."""
    return [run.id for run in await _checks(client, head, name) if run.external_id == key]


async def newest_title(client: Client, head: str, name: str) -> str | None:
    """The title of the check run that GitHub shows under this name. None if the commit has none."""
    runs = await _checks(client, head, name)
    return (max(runs, key=lambda run: run.id).title or "") if runs else None


async def open_check(client: Client, pull: int, head: str, key: str, name: str) -> int:
    """Finds the check run with this key, or creates it as queued. Returns its id."""
    if found := await find_checks(client, head, key, name):
        return found[0]
    body = {
        "name": name,
        "head_sha": head,
        "external_id": key,
        "status": "queued",
        "details_url": f"{client.web_url}/pull/{pull}" if pull > 0 else f"{client.web_url}/commit/{head}",
    }
    return _CheckRun.model_validate(await client.post("check-runs", body)).id


async def post_completed(client: Client, head: str, key: str, name: str, result: CheckResult) -> None:
    """Creates a check run that is already complete, in one call. The result must have no annotations."""
    if not await find_checks(client, head, key, name):
        (ending,) = updates(result, 0)
        await client.post("check-runs", {"name": name, "head_sha": head, "external_id": key, **ending})


async def start_check(client: Client, check: int) -> None:
    await client.patch(f"check-runs/{check}", {"status": "in_progress"})


async def show_progress(client: Client, check: int, progress: CheckProgress) -> None:
    status = {"status": "in_progress"} if progress.running else {}
    output = {"title": progress.title, "summary": progress.summary}
    await client.patch(f"check-runs/{check}", {**status, "output": output})


async def complete_check(client: Client, check: int, result: CheckResult) -> None:
    run = await client.get(f"check-runs/{check}", _CheckRun)
    if run.status == "completed":
        return
    for update in updates(result, run.annotated):
        await client.patch(f"check-runs/{check}", update)


def updates(result: CheckResult, annotated: int) -> list[dict[str, object]]:
    """Splits a result into updates, skipping the annotations that GitHub has. The last completes the run."""
    left = [annotation.model_dump() for annotation in result.annotations[annotated:]]
    starts = range(0, len(left), ANNOTATIONS_PER_CALL)
    batches = [left[start : start + ANNOTATIONS_PER_CALL] for start in starts] or [[]]
    *most, last = [{"title": result.title, "summary": result.summary, "annotations": b} for b in batches]
    bodies: list[dict[str, object]] = [{"output": output} for output in most]
    buttons = [APPROVE_BUTTON] * result.approve_button + [GPU_BUTTON] * result.gpu_button
    actions = {"actions": buttons} if buttons else {}
    return [*bodies, {"output": last, "status": "completed", "conclusion": result.conclusion, **actions}]
