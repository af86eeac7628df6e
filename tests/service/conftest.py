import asyncio
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa

from bot.service.database import jobs, open_database
from bot.service.local import run_review
from bot.service.queue import Queue
from bot.service.run import run_service
from bot.service.settings import Timing, web_settings, worker_settings
from tests.service import projects
from tests.service.canned import CannedReviewer
from tests.service.postgres import database_url, either_queue, postgres  # noqa: F401
from tests.standin import wait_until
from tests.standin.fixtures import github, normal_priority  # noqa: F401
from tests.standin.serving import own_folders

# ruff: noqa: F811

FAST = Timing(poll=0.03, heartbeat=0.05, first_retry=0.01, longest_retry=0.05, write_gap=0)
# A real review takes seconds, and polling through them would cost as much as the review.
FOR_REAL_REVIEWS = replace(FAST, poll=0.1, heartbeat=0.2)
REQUIREMENT = "https://files.example/ranksweep-1.0-py3-none-any.whl"


class Service:
    """The service in a thread of this process, where its waits can be short."""

    def __init__(self, github, queue, reviewer, timing=FAST):
        self.github, self.queue, self.reviewer, self._timing = github, queue, reviewer, timing
        self._stop = None

    def start(self, worker=True, env=None, timing=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        env = {
            "PATH": os.environ["PATH"],
            **self.github.environment,
            **own_folders(self.github),
            "PORT": str(port),
            **(env or {}),
        }
        env.setdefault("RANKSWEEP_PYTHON", sys.executable)
        env.setdefault("RANKSWEEP_REQUIREMENT", REQUIREMENT)
        working = worker_settings(env, timing or self._timing) if worker else None
        ready = threading.Event()

        async def serve():
            loop, stopping = asyncio.get_running_loop(), asyncio.Event()
            self._stop = lambda: loop.call_soon_threadsafe(stopping.set)
            ready.set()
            await run_service(self.queue, web_settings(env), working, stopping, self.reviewer)

        self._thread = ThreadPoolExecutor(1)
        self._running = self._thread.submit(asyncio.run, serve())
        ready.wait()
        wait_until(lambda: _listens(port), "the service to listen")
        self.github.webhooks.url = f"http://127.0.0.1:{port}/webhook"

    def stop(self):
        if self._stop:
            self._stop()
            self._stop = None
            self._running.result()
            self._thread.shutdown()

    def restart(self, **how):
        self.stop()
        self.start(**how)

    @property
    def jobs(self):
        with self.queue.engine.connect() as db:
            return db.execute(sa.select(jobs)).all()

    def wait_for_stage(self, pull, stage):
        wait_until(lambda: any((job.pull, job.stage) == (pull.number, stage) for job in self.jobs), stage)

    def settle(self):
        wait_until(lambda: all(job.stage == "done" for job in self.jobs), "the queue to empty")


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """One engine for all tests, which keeps its compiled statements, and the bytes of its migrated file."""
    file = tmp_path_factory.mktemp("database") / "jobs.db"
    engine = open_database(f"sqlite:///{file}")
    engine.dispose()
    # Commits need not wait for the disk.
    sa.event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous=OFF"))
    return engine, file, file.read_bytes()


@pytest.fixture
def queue(empty_database):
    engine, file, empty = empty_database
    # New files, in case a thread of the last test still has the old ones open.
    for old in file.parent.iterdir():
        old.unlink(missing_ok=True)
    file.write_bytes(empty)
    yield Queue(engine)
    engine.dispose()


@pytest.fixture
def canned():
    return CannedReviewer()


@pytest.fixture
def service(github, queue, canned):
    """With canned reviews. Fetching the pull request, and all else, is real."""
    yield from _running(Service(github, queue, canned))


@pytest.fixture
def real_service(github, queue):
    """With real reviews."""
    yield from _running(Service(github, queue, run_review, FOR_REAL_REVIEWS))


def _running(service):
    service.start()
    yield service
    service.stop()


@pytest.fixture
def hosted(github, repo):
    return github.add_repository("acme/mixer", repo.root, repo.commit(projects.BASE))


@pytest.fixture
def gate(github):
    with closing(projects.Gate(own_folders(github)["RANKSWEEP_SANDBOX_PATHS"])) as gate:
        yield gate
