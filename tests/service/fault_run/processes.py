"""One process for the webhook and three workers. What is killed is started again."""

import multiprocessing
import os
import socket
import sys

from tests.service.fault_run.process import serve
from tests.standin import wait_until
from tests.standin.serving import own_folders

ROLES = ("webhook", "worker", "worker", "worker")
# Importing the service anew would cost more than all that a process does before it is killed.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.service.fault_run.run", "tests.service.postgres", "psycopg"])


class Processes:
    def __init__(self, github, database_url, reviewer):
        self._reviewer = reviewer
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        github.webhooks.url = f"http://127.0.0.1:{self._port}/webhook"
        self.log, self.kills, self._killed = github.folder / "service.log", 0, set()
        self._env = {
            "PATH": os.environ["PATH"],
            **github.environment,
            **own_folders(github),
            "PORT": str(self._port),
            "DATABASE_URL": database_url,
            "RANKSWEEP_PYTHON": sys.executable,
            "RANKSWEEP_DATA_DIR": str(github.folder / "data"),
        }

    def __enter__(self):
        self._processes = [self._start(role) for role in ROLES]
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.join()

    def kill(self, which):
        process = self._processes[which]
        self.kills += process not in self._killed
        self._killed.add(process)
        process.kill()

    def revive(self):
        for which, process in enumerate(self._processes):
            if not process.is_alive():
                assert process in self._killed, f"a {ROLES[which]} died:\n{self.log.read_text()[-3000:]}"
                self._processes[which] = self._start(ROLES[which])

    def wait_for_webhook(self):
        def listens():
            self.revive()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._port)) == 0

        wait_until(listens, "the webhook to listen")

    def _start(self, role):
        process = _FORKS.Process(target=serve, args=(role, self._env, self.log, self._reviewer))
        process.start()
        return process
