"""Today's service takes over the database that the release `f2e5f87` left when it was stopped.

| Pull request | As it was left |
| --- | --- |
| 1 | Reviewed on CPU and on GPUs, with a comment and a suggestion |
| 2 | Its GPU job is dispatched, and waits for a runner |
| 3 | Its GPU job waits for the pool's one slot |
| 4 | Its sweep was handed back to the queue |
| 5 | A stranger's, with a maintainer's `/ranksweep approve`. Neither is triaged, nor is a merge group |
"""

import itertools
import json
import sqlite3
import subprocess
import time
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from bot.github.events import PullEvent
from bot.service.database import jobs, open_database
from bot.service.queue import Queue
from tests.service.conftest import Service
from tests.service.lane.site import finish
from tests.standin import wait_until
from tests.standin.actions import Actions, Run
from tests.standin.repository import CheckRun, Comment, Pull, git
from tests.standin.reviews import ReviewComment

RELEASE = Path(__file__).with_name("f2e5f87")
GITHUB = json.loads((RELEASE / "github.json").read_text())
TOKEN = "a-page-token-for-the-tests"


def load_sqlite(file):
    with closing(sqlite3.connect(file)) as db:
        db.executescript((RELEASE / "database.sql").read_text())


def load_postgresql(url, scratch):
    """Builds the release's schema, and copies the dump's rows into it."""
    load_sqlite(scratch)
    config, old = Config(), sa.MetaData()
    config.set_main_option("script_location", "bot.service:migrations")
    source, target = (sa.create_engine(each, poolclass=sa.NullPool) for each in (f"sqlite:///{scratch}", url))
    with source.connect() as dump, target.begin() as db:
        config.attributes["connection"] = db
        command.upgrade(config, dump.scalar(sa.text("SELECT version_num FROM alembic_version")))
        old.reflect(dump, only=lambda name, _: name != "alembic_version")
        for table in old.tables.values():
            for row in dump.execute(table.select()).mappings():
                # Left out, or a NULL would become JSON's null.
                db.execute(table.insert(), {name: value for name, value in row.items() if value is not None})
        db.execute(sa.text("SELECT setval('jobs_id_seq', max(id)) FROM jobs"))


@pytest.fixture
def upgraded(github, database_url, canned, tmp_path):
    """A service that is not started yet, whose clock goes on from when the release stopped."""
    if database_url.startswith("sqlite"):
        load_sqlite(sa.make_url(database_url).database)
    else:
        load_postgresql(database_url, tmp_path / "dump.db")
    since = time.time() - GITHUB["time"]
    service = Service(github, Queue(open_database(database_url), lambda: time.time() - since), canned)
    yield service
    service.stop()
    service.queue.engine.dispose()


@pytest.fixture
def hosted(github, repo):
    """GitHub as it was when the release stopped."""
    history = (RELEASE / "repository.fast-export").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet", "--force"], input=history, cwd=repo.root, check=True)
    hosted = github.add_repository("acme/mixer", repo.root, "main")
    git(hosted.folder, "fetch", "--quiet", str(repo.root), "refs/*:refs/*")
    hosted.id, github.next_id = GITHUB["repository"], itertools.count(GITHUB["next_id"]).__next__
    hosted.checks += [CheckRun(**check) for check in GITHUB["checks"]]
    for each in GITHUB["pulls"]:
        comments = [Comment(**{**c, "reactions": set()}) for c in GITHUB["comments"][str(each["number"])]]
        hosted.pulls[each["number"]] = Pull(hosted, **each, base="main", draft=False, comments=comments)
    hosted.pulls[1].review_comments.append(ReviewComment(**{**GITHUB["suggestion"], "pull": hosted.pulls[1]}))
    github.part(Actions).runs.append(Run(hosted, workflow="ranksweep.yml", text="", **GITHUB["run"]))
    return hosted


def test_finished_reviews_and_their_totals_still_show(github, upgraded):
    upgraded.start(worker=False, env={"RANKSWEEP_PAGE_TOKEN": TOKEN})

    def get(path):
        url, headers = github.webhooks.url.replace("/webhook", path), {"Authorization": f"Bearer {TOKEN}"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(url, headers=headers)) as reply:
            return reply.read().decode()

    overview, review, metrics = map(get, ("/status", "/status/1", "/metrics"))

    assert overview.count("Depends on the device count: 1 error") == 2
    assert "number 1 in its pool" in overview and "(merge queue)" in overview
    assert review.count("Error, indivisible (reproduced)") == 2 and "test_rows_sum_to_one" in review
    for lane, verdict, number in [("cpu", "failed", 1), ("cpu", "passed", 2), ("gpu", "failed", 1)]:
        assert f'ranksweep_reviews_total{{lane="{lane}",verdict="{verdict}"}} {number}.0' in metrics


def test_every_row_and_column_is_migrated_whole(upgraded, tmp_path):
    load_sqlite(tmp_path / "released.db")
    released, tables = (
        sa.create_engine(f"sqlite:///{tmp_path}/released.db", poolclass=sa.NullPool),
        sa.MetaData(),
    )
    tables.reflect(released, only=lambda name, _: name != "alembic_version")

    def rows(engine, table):
        with engine.connect() as db:
            return sorted(db.execute(table.select()).all(), key=repr)

    assert len(rows(released, tables.tables["jobs"])) == 10
    for table in tables.tables.values():
        assert rows(upgraded.queue.engine, table) == rows(released, table)


def test_events_are_still_stored_under_the_same_names(upgraded):
    with upgraded.queue.engine.connect() as db:
        stored = db.scalars(sa.select(jobs.c.event)).all()

    assert [PullEvent.model_validate(e).model_dump(mode="json", exclude_none=True) for e in stored] == stored
    assert any("orders" in event.get("remark", ()) for event in stored)


def test_queued_jobs_complete_and_earlier_posts_are_taken_up(github, upgraded, hosted, repo):
    actions, pulls = github.part(Actions), hosted.pulls
    upgraded.start()

    finish(actions.runs[0])
    # The run is looked for by its time, which must be the service's.
    actions.wait_for_run(2).created = upgraded.queue.clock()
    finish(actions.runs[1])
    upgraded.settle()

    assert [run.inputs["head"] for run in actions.runs] == [pulls[2].head, pulls[3].head]
    for checks in (pulls[2].gpu_checks, pulls[3].gpu_checks, pulls[4].checks, pulls[5].checks[-1:]):
        assert [check.conclusion for check in checks] == ["success"]
    assert pulls[5].comments[0].reactions == {"+1"}
    in_merge_queue = [c for c in hosted.checks if c.head_sha not in {pull.head for pull in pulls.values()}]
    assert [check.conclusion for check in in_merge_queue] == ["neutral", "success"]

    pulls[1].push("main")
    wait_until(lambda: "**Resolved.**" in pulls[1].review_comments[0].body, "the suggestion to be resolved")

    (comment,) = pulls[1].comments
    assert "**Not rechecked on GPUs.**" in comment.body
