import tracemalloc
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.github.runs import MAX_REPORT_BYTES, MAX_ZIP_BYTES, BadArtifact, fetch_report, unpack_report
from bot.model import Report
from tests.standin.actions import Actions, Run, zipped

HEAD = "a" * 40
REPORT = Report(verdict="passed", head=HEAD, platform="cuda")
SOUND = zipped({"report.json": REPORT.model_dump_json()})


def holding(**changes):
    return zipped({"report.json": REPORT.model_copy(update=changes).model_dump_json()})


@pytest.fixture
def run(github, hosted):
    run = Run(hosted, 1, "ranksweep.yml", "", HEAD, "A run", {})
    github.part(Actions).runs.append(run)
    return run


async def test_report_is_downloaded_without_giving_the_store_our_token(github, client, run):
    run.upload(b"other", name="logs")
    assert await fetch_report(client, run.id, HEAD) is None
    run.upload(SOUND)

    assert await fetch_report(client, run.id, HEAD) == REPORT
    (headers,) = github.part(Actions).downloads
    assert "authorization" not in map(str.lower, headers)


@pytest.mark.parametrize(
    ("size", "more", "words", "downloads"),
    [
        (1, {"expired": True}, "has expired", 0),
        (1, {"size": 2**40}, "larger than 8 MiB", 0),
        (MAX_ZIP_BYTES + 1, {"size": 1}, "larger than 8 MiB", 1),
    ],
)
async def test_expired_or_oversized_artifact_is_refused(github, client, run, size, more, words, downloads):
    run.upload(bytes(size), **more)

    with pytest.raises(BadArtifact, match=words):
        await fetch_report(client, run.id, HEAD)
    assert len(github.part(Actions).downloads) == downloads


@pytest.mark.parametrize(
    ("archive", "words"),
    [
        (b"", "not a zip file"),
        (SOUND[:-30], "not a zip file"),
        (zipped({"report.json": "{}"}, zipfile.ZIP_BZIP2), "not a zip file"),
        (zipped({"../report.json": "{}"}), "holds no report.json"),
        (zipped({"report.json": b"\xff"}), "not a report .Invalid JSON"),
        (zipped({"report.json": "[" * 100_000}), "not a report .Invalid JSON"),
        (zipped({"report.json": '{"schema": 2, "verdict": "passed"}'}), "not a report .schema"),
        (holding(counts=tuple(range(1000))), "more than 64 counts"),
        (holding(head="b" * 40), "is for commit bbbbbbbbbbbb, not aaaaaaaaaaaa"),
        (holding(head=None), "is for no commit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_artifact_names_its_fault(archive, words):
    with pytest.raises(BadArtifact, match=words):
        unpack_report(archive, HEAD)


def test_review_that_broke_before_it_knew_its_commit_keeps_its_cause():
    broken = Report.could_not_check("the job", "no disk")

    report = unpack_report(zipped({"report.json": broken.model_dump_json()}), HEAD)

    assert (report.head, report.unchecked) == (HEAD, broken.unchecked)


def test_zip_bomb_is_refused_without_being_unpacked():
    bomb = zipped({"report.json": bytes(6 * MAX_REPORT_BYTES)})
    tracemalloc.start()
    try:
        with pytest.raises(BadArtifact, match="unpacks to more than 16 MiB"):
            unpack_report(bomb, HEAD)
        assert tracemalloc.get_traced_memory()[1] < 3 * MAX_REPORT_BYTES
    finally:
        tracemalloc.stop()


@given(st.integers(0, len(SOUND) - 1), st.binary(min_size=1, max_size=4))
def test_damaged_archive_gives_the_true_report_or_a_refusal(place, damage):
    try:
        report = unpack_report(SOUND[:place] + damage + SOUND[place + len(damage) :], HEAD)
    except BadArtifact:
        return
    assert report == REPORT
