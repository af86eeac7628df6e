import html
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from bot.github.posts import ReviewResult, check_result
from bot.model import Report, SweptTest, Unchecked
from bot.service.operation import status_page
from bot.service.operation.summary_html import summary_html
from tests.browser import SCREENS, assert_fits, follow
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
        follow(page.get_by_role("button"))
        expect(page.get_by_role("alert")).to_contain_text("No worker" if typed == TOKEN else "wrong")

    assert cells(page, "GPU queue") == [
        ["acme/mixer#8", "abcdef1", "queue", "10 min", "number 2 in its pool"]
    ]
    assert cells(page, "CPU queue")[0][-1] == f"waiting\nTry 3: {MARKUP} ***"
    assert [(row[2], row[4]) for row in cells(page, "Recent reviews")] == [
        ("GPU", "failed"),
        ("CPU", "passed"),
    ]
    follow(page.get_by_role("link", name="Depends on the device count"))
    expect(page.get_by_role("heading", level=1)).to_have_text("acme/mixer#7 at abcdef1")
    assert cells(page, "CPU", "All tests") == [[MARKUP, "passed", ""], [TEST, "passed", "needs-gpu"]]
    assert cells(page, "GPU", "All tests") == [[TEST, "passed", "timed-out"], [MARKUP, "passed", ""]]
    expect(page.get_by_role("heading", name="hang")).to_contain_text("Error, hang (reproduced): 1 test")
    assert page.locator("img").count() == 0
    assert not any("Content Security Policy" in text for text in complaints)
    assert TOKEN not in str([addresses, page.context.cookies(), page.content()])


@pytest.mark.slow
def test_every_page_fits_a_phone_and_a_review_shows_all_that_its_check_does(page, service, queue):
    service.restart(worker=False, env={"RANKSWEEP_PAGE_TOKEN": TOKEN})
    report = Report.model_validate_json((Path(__file__).parents[2] / "reports/fixes.json").read_text())
    finding = next(each for each in report.findings if each.fix and each.tests)
    long_id = "tests/layers/attention_test.py::AttentionTest::test_ring_attention_with_segments[bf16-causal]"
    outcomes = {1: "passed", 2: "failed", 4: "timed-out", 8: "needs-gpu"}
    skips = [Unchecked(what=f"test_skip.py::test_{number}", why="skipped") for number in range(60)]
    parts = {
        "findings": [finding.model_copy(update={"tests": (long_id,)})],
        "suppressed": [HANG],
        "counts": list(outcomes),
        "tests": [
            SweptTest(id=long_id, outcomes=outcomes, topologies={"4 on 2 hosts": "failed"}),
            *report.tests[:2],
        ],
        "unchecked": [*skips, Unchecked(what="test_late.py", why="the budget was spent", gap=True)],
    }
    outcome = ReviewResult(
        report=Report(verdict="failed", **parts), head_config_error="unknown key `cuonts`", advisory=True
    )
    add_job(queue, outcome=outcome.model_dump(mode="json"), run_id=5)
    add_job(queue, 8, check_id=1, superseded="another commit was pushed")
    add_job(queue, 9, stage="sweep", error="git fetch failed: " + "x" * 200, attempts=2)
    add_job(queue, 10, stage="backlog")
    root = service.github.webhooks.url.removesuffix("webhook")

    assert page.goto(root + "status/7/wrong").status == 404
    for link in ("Go to the front page", "See the queue"):
        assert_fits(page)
        follow(page.get_by_role("link", name=link))
    for typed in ("not it", TOKEN):
        assert_fits(page)
        page.get_by_label("Page token").fill(typed)
        follow(page.get_by_role("button"))
    expect(page.get_by_text("In the backlog")).to_contain_text(": 1.")
    assert_fits(page)
    # A page that had answered a form itself would ask to send the form again.
    assert page.go_back().request.method == "GET"
    for link, heading in (("Cancelled: another commit", "CPU: cancelled"), ("waiting", "CPU: not finished")):
        follow(page.get_by_role("link", name=link))
        expect(page.get_by_role("heading", level=2)).to_have_text(heading)
        assert_fits(page)
        page.go_back()

    follow(page.get_by_role("link", name="Advisory: Depends on the device count"))
    assert_fits(page)
    assert "the budget was spent" in page.inner_text("main")
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    assert_fits(page)
    check, shown = check_result(outcome, "run"), " ".join(page.inner_text("main").split())
    said = html.unescape(re.sub(r"<[^>]*>", "", MarkdownIt().enable("table").render(check.summary)))
    lines = [check.title, *said.splitlines(), *check.annotations[0].message.splitlines()]
    assert [line for line in lines if " ".join(line.split()) not in shown] == []
    for words in (
        finding.fix.summary[1:30],
        "simulated on CPU",
        "cuonts",
        "hang at ring.py:7",
        "The workflow run",
    ):
        assert words in shown
    page.set_viewport_size(SCREENS["phone"])
    labels = (
        page.get_by_label("All tests")
        .locator("td.bad")
        .evaluate_all("all => all.map(cell => getComputedStyle(cell, '::before').content)")
    )
    assert [re.sub(r'"( ")?', "", label) for label in labels[:3]] == ["2: ", "4: ", "4 on 2 hosts: "]

    follow(page.get_by_role("button", name="Sign out"))
    expect(page.get_by_label("Page token")).to_be_visible()
    assert page.goto(root + "status/1").status == 401


def test_summary_passes_no_tag_but_its_own():
    assert summary_html(f"<details>{MARKUP}\n\n<sub>![a](b) {MARKUP}</sub>").count("<img") == 0


def cells(page, section, table=None):
    region = page.get_by_role("region", name=section, exact=True)
    rows = (region.get_by_label(table) if table else region).locator("tr")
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
    assert "And 100 more tests" in review and "And 10 more annotations" in review
    assert len(review) < 300_000 and "\0" not in review
    assert "No such review" in absent


def test_a_reviews_page_draws_the_training_that_the_comment_charts(page, service, queue):
    service.restart(worker=False, env={"RANKSWEEP_PAGE_TOKEN": TOKEN})
    step = {"loss": 1, "norm": 4, "gradient": 3, "clipped": None, "update": 0, "agrees": False}
    steps = [{**step, "step": number, "norm_on_one": number} for number in (1, 2)]
    run = {"test": MARKUP, "topology": MARKUP, "judged": {"one device": False}, "steps": steps}
    job = add_job(queue, report={"verdict": "passed", "training": [run]})
    page.set_extra_http_headers(BEARER)
    page.goto(service.github.webhooks.url.replace("webhook", f"status/{job}"))
    chart = page.get_by_role("img", name="The gradient's norm by step")
    assert chart.locator("polyline").get_attribute("points").split() == ["75.0,90.0", "225.0,60.0"]
    expect(page.locator("figcaption")).to_contain_text(MARKUP)
    assert "xychart" not in page.content()
    assert_fits(page)
