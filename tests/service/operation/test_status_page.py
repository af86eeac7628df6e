import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from bot.service.operation import status_page
from tests.service.lane.site import HANG, TEST
from tests.service.operation.rows import TOKEN, add_job

MARKUP = '<img src=x onerror="document.title=1"></td>'
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def test_operator_signs_in_and_reads_the_queue_and_a_review(page, service, queue):
    service.restart(worker=False, env={"RANKSWEEP_PAGE_TOKEN": TOKEN})
    tests = [
        {"id": MARKUP, "outcomes": {1: "passed"}},
        {"id": TEST, "outcomes": {1: "passed", 2: "needs-gpu"}},
    ]
    tests[0]["outcomes"][3] = "skipped"
    swept = {"counts": [1, 2], "probe_counts": [3], "tests": tests}
    unchecked = [{"what": MARKUP, "why": MARKUP}]
    add_job(queue, report={"verdict": "passed", **swept, "unchecked": unchecked})
    tests[1]["outcomes"][2] = "timed-out"
    hang = HANG.model_copy(update=dict.fromkeys(("source", "traceback", "command"), MARKUP))
    add_job(queue, lane="gpu", report={"verdict": "failed", **swept, "findings": [hang]})
    add_job(queue, 8, "gpu", "queue", age=600, position=2)
    add_job(queue, 9, stage="sweep", error=f"{MARKUP} ghs_0123456789", attempts=3)
    addresses, complaints = [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    page.goto(service.github.webhooks.url.replace("webhook", "status"))
    for typed in ("not it", TOKEN):
        assert "acme" not in page.content()
        page.get_by_label("Page token").fill(typed)
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_contain_text("No worker" if typed == TOKEN else "wrong")

    assert cells(page, "GPU queue") == [
        ["acme/mixer#8", "abcdef1", "queue", "10 min", "number 2 in its pool"]
    ]
    assert cells(page, "CPU queue")[0][-1] == f"waiting\nTry 3: {MARKUP} ***"
    assert [(row[2], row[4]) for row in cells(page, "Recent reviews")] == [
        ("GPU", "failed"),
        ("CPU", "passed"),
    ]
    page.get_by_role("link", name="Depends on the device count").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("acme/mixer#7 at abcdef1")
    assert cells(page, "CPU")[:2] == [[MARKUP, "passed", ""], [TEST, "passed", "needs-gpu"]]
    assert cells(page, "GPU") == [[TEST, "passed", "timed-out"], [MARKUP, "passed", ""]]
    expect(page.get_by_role("heading", name="hang")).to_have_text("Error, hang (reproduced) at ring.py:7")
    assert page.locator("img").count() == 0
    assert not any("Content Security Policy" in text for text in complaints)
    assert TOKEN not in str([addresses, page.context.cookies(), page.content()])


def cells(page, section):
    rows = page.get_by_role("region", name=section, exact=True).locator("tr")
    return rows.evaluate_all("rows => rows.slice(1).map(row => [...row.cells].map(cell => cell.innerText))")


async def test_without_a_token_there_is_no_page(queue, visit):
    client = await visit(queue, RANKSWEEP_PAGE_TOKEN=" ")

    assert (await client.get("/status", headers={"Authorization": "Bearer "})).status == 404


@pytest.mark.parametrize(
    "attempt",
    [
        {"params": {"token": TOKEN}},
        {"headers": {"Authorization": f"Bearer {TOKEN[:-1]}é"}},
        {"headers": {"Cookie": f"ranksweep-page=99999999999.{'0' * 64}"}},
    ],
)
async def test_nothing_but_the_token_opens_a_review(queue, visit, attempt):
    path = f"/status/{add_job(queue, report={'verdict': 'passed'})}"
    client = await visit(queue, RANKSWEEP_PAGE_TOKEN=TOKEN)

    assert (await client.get(path, **attempt)).status == 401
    assert (await client.get(path, headers=BEARER)).status == 200


async def test_signing_in_lasts_half_a_day(queue, visit, monkeypatch):
    client = await visit(queue, RANKSWEEP_PAGE_TOKEN=TOKEN)
    assert (await client.post("/status", data={"token": f"{TOKEN}\n"})).status == 200

    monkeypatch.setattr(status_page, "time", SimpleNamespace(time=lambda: time.time() + 13 * 3600))

    assert (await client.get("/status")).status == 401


async def test_huge_and_odd_reports_give_small_pages(either_queue, visit):
    tests = [{"id": f"{n}\0{'t' * 2000}", "outcomes": {n % 40: "passed"}} for n in range(300)]
    add_job(either_queue, report={"verdict": "passed", "tests": tests[:1]})
    job = add_job(either_queue, report={"verdict": "failed", "tests": tests, "findings": [HANG] * 60})
    for pull in range(102):
        add_job(either_queue, pull + 1, stage="triage")
    client = await visit(either_queue, RANKSWEEP_PAGE_TOKEN=TOKEN)

    paths = ("/status", f"/status/{job}", f"/status/{'9' * 18}")
    overview, review, absent = [await (await client.get(path, headers=BEARER)).text() for path in paths]

    assert "And 2 more jobs" in overview and overview.count("A large report") == 1
    assert "And 100 more tests" in review and "And 10 more findings" in review
    assert len(review) < 300_000 and "\0" not in review
    assert "No such review" in absent
