"""The pytest plugin: keeps the selected tests and reports how each one ends."""

from __future__ import annotations

import gc
import os
import re
import sys
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from pickle import dumps, loads
from typing import Any

import pytest

from .count_queries import CountQueryDetector
from .errors import MAX_MESSAGE
from .following import Follower
from .protocol import (
    Collected,
    FileEnded,
    Finished,
    FixtureReady,
    Loading,
    Location,
    Message,
    Outcome,
    Paused,
    ProbeJob,
    Raised,
    Started,
)
from .ranks.launcher import EXPECTED_TO_FAIL, WORKER_VARIABLE
from .ranks.resizing import is_size_of_group, old_ids, resize_parameters, size_parameters
from .session import Session

PAUSE_SECONDS = 0.02
_UNFINISHED = Outcome(status="not-run", why="pytest stopped before the test ended")
_ADDRESS = re.compile(r"\bat 0x[0-9a-f]+(?=>)")
# Options that would move the tests into other processes, where the probe is not.
_WORKER_OPTION = re.compile(r"-n|--(numprocesses|dist|maxprocesses|tx|max-worker-restart)")
_WORKER_FLAG = re.compile(
    rf"-n=?(\d+|auto|logical)|({_WORKER_OPTION.pattern})=.*|-d|--forked|--\S*loadscope-reorder"
)


def without_workers(args: Sequence[str]) -> list[str]:
    kept = []
    words = iter(args)
    for word in words:
        if _WORKER_OPTION.fullmatch(word):
            next(words, None)
        elif not _WORKER_FLAG.fullmatch(word):
            kept.append(word)
    return kept


class _SharedFixtures:
    """A plugin of its own, as one plugin can have only one `pytest_fixture_setup`."""

    def __init__(self, detector: CountQueryDetector, send: Callable[[Message], None]) -> None:
        self._detector, self._send = detector, send

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        is_shared = fixturedef.scope != "function"
        with self._detector.in_fixture(fixturedef.argname) if is_shared else nullcontext():
            yield
        if is_shared:
            self._send(FixtureReady(fixturedef.argname))


class Plugin:
    def __init__(self, session: Session) -> None:
        self._session, self._instruments, self._lockstep = session, session.instruments, session.lockstep
        self._outcome, self._folders, self._tests_run = _UNFINISHED, 0, 0
        self._follower: Follower | None = None
        self._old_ids: dict[str, str] = {}
        # Bound now: a fixture may have these patched when we need them.
        self._clock, self._sleep, self._access = time.monotonic, time.sleep, os.access

    @property
    def _job(self) -> ProbeJob:
        """The current job, which changes when the process is forked for a count."""
        return self._instruments.job

    def _send(self, message: Message) -> None:
        """Sends from the first rank only. Each rank tells what it raised through its own monitor."""
        if not self._lockstep or self._lockstep.rank == 0:
            self._instruments.channel.send(message)

    def _with_launcher(self, path: str, outcome: Outcome, joined: bool = False) -> Outcome:
        wants = self._instruments.launcher_detector.wants_launcher(path, outcome, joined)
        return replace(outcome, wants_launcher=wants)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, args: list[str]) -> Generator[None, Any, None]:
        args[:] = without_workers(args)
        outcome = yield
        if outcome.excinfo:
            for path in self._job.files:
                self._not_loaded(path, outcome.excinfo[1])

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(_SharedFixtures(self._instruments.count_queries, self._send))
        # A conftest.py may ask for xdist's workers without any option.
        if config.getoption("tx", None):
            vars(config.option).update(dist="no", tx=[], numprocesses=0)
        # It would start a thread to serve xdist's workers. There are none, and a thread rules out a fork.
        if reruns := sys.modules.get("pytest_rerunfailures"):
            vars(reruns)["HAS_PYTEST_HANDLECRASHITEM"] = False

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> object:
        """Has pytest-timeout fail a slow test. Its other method ends the process, as a crash does."""
        if settings.method != "thread":
            return None
        return item.config.hook.pytest_timeout_set_timer(
            item=item, settings=settings._replace(method="signal")
        )

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        paths = [path for path in self._job.files if collector.path in self._ancestry(path)]
        if isinstance(collector, pytest.Module) and paths:
            self._send(Loading(paths[0]))
        outcome = yield
        # PyTorch's tests call `sys.exit` where they cannot run, which ends pytest. Another runs the rest.
        if outcome.excinfo:
            for path in paths:
                self._not_loaded(path, outcome.excinfo[1])
            return
        report = outcome.get_result()
        for path in paths if not report.passed else ():
            if report.skipped:
                self._send(FileEnded(path, self._with_launcher(path, _skipped(report))))
            else:
                self._not_loaded(path, report.call.excinfo.value)

    def _ancestry(self, path: str) -> list[Path]:
        file = Path(self._job.root, path)
        return [file, *file.parents]

    def _not_loaded(self, path: str, error: BaseException) -> None:
        outcome = self._with_launcher(
            path, Outcome(status="failed", raised=self._instruments.describe(error))
        )
        self._instruments.export_count()
        self._send(FileEnded(path, replace(self._instruments.finish(outcome), backends=())))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: Any, items: list[pytest.Item]
    ) -> Generator[None, Any, None]:
        found = list(items)
        yield
        # The project's hooks come first: they may rename tests, or expect to see them all.
        kept = set(items)
        if self._session.fork_per_count() and (folders := getattr(config, "_tmp_path_factory", None)):
            folders._given_basetemp = Path(self._session.basetemp)
        if (job := self._job).resized_from and job.only:
            self._old_ids = old_ids({*map(self._id, found)}, job.only, job.resized_from, job.count)
        wanted = [item for item in found if self._is_wanted(item)]
        chosen = set(wanted)
        others = [item for item in found if self._job.track_dependencies and item not in chosen]
        tests, unselected = (
            {self._id(item): self._definition(item) for item in each} for each in (wanted, others)
        )
        self._send(Collected(tests, unselected, frozenset(map(self._path, found))))
        deselected = Outcome(status="skipped", why="the project's pytest config deselects it")
        for item in wanted:
            if item not in kept:
                self._send(Finished(self._id(item), deselected))
        done = set(self._job.done)
        due = {item for item in wanted if self._id(item) not in done}
        items[:] = [item for item in items if item in due]
        self._session.collected()
        self._follower = Follower(self._job.follows) if self._job.follows else None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        self._follow(session)
        yield

    def _follow(self, session: pytest.Session) -> None:
        if self._follower:
            self._follower.settle(session.items, self._tests_run, self._id)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, Any, None]:
        # Plugins write their reports now, into the tree that forks share.
        if self._session.is_fork:
            self._session.end()
        # pytest's last act is five full collections, which take seconds in a large project.
        gc.freeze()
        yield

    def _is_wanted(self, item: pytest.Item) -> bool:
        test, file = self._id(item), self._job.files.get(self._path(item))
        if file is None:
            return False
        if self._job.only is not None:
            return test in self._job.only
        return file.selects(test, self._definition(item))

    def _path(self, item: pytest.Item) -> str:
        return os.path.relpath(item.path, self._job.root)

    def _id(self, item: pytest.Item) -> str:
        # pytest's own ids are relative to its rootdir, which differs between projects of one repository.
        name = item.nodeid.partition("::")[2] or item.name
        # With `ids=str` a parameter may be named by its address, which differs between processes.
        indices = getattr(getattr(item, "callspec", None), "indices", {})
        test = f"{self._path(item)}::{_ADDRESS.sub('#' + '.'.join(map(str, indices.values())), name)}"
        return self._old_ids.get(test, test)

    def _definition(self, item: pytest.Item) -> Location:
        file, line, _ = item.reportinfo()
        return self._instruments.project.place(str(file), (line or 0) + 1) or Location(
            path=self._path(item), line=0
        )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        test, self._outcome = self._id(item), _UNFINISHED
        instruments, recorder = self._instruments, self._session.recorder
        monitor, detector = instruments.monitor, instruments.count_queries
        self._pause_if_asked()
        if self._job.resized_from:
            resize_parameters(item, self._job.resized_from, self._job.count, bool(self._job.axis))
        self._send(Started(test, instruments.pinned))
        if self._lockstep:
            self._lockstep.meet()
        instruments.shared.start(test)
        if recorder:
            recorder.start(test, item)
        instruments.start()
        start, joins = self._clock(), monitor.joins - monitor.is_in_group
        yield
        sizes = size_parameters(item)
        outcome = replace(
            self._outcome,
            seconds=self._clock() - start,
            size_parameter=max(sizes.values(), default=0),
            group_parameters=tuple(each for each in sizes.items() if is_size_of_group(each[0])),
        )
        fixtures = getattr(item, "fixturenames", ())
        outcome = instruments.finish(recorder.finish(outcome) if recorder else outcome, fixtures)
        has_joined = monitor.joins > joins
        outcome = self._with_launcher(self._path(item), outcome, has_joined)
        if outcome.wants_launcher:
            outcome = replace(
                outcome, wants_workers=instruments.launcher_detector.wants_workers(self._path(item), fixtures)
            )
        if has_joined or outcome.wants_launcher:
            detector.give_up()
        outcome = replace(
            outcome,
            count_independent=detector.is_count_independent(outcome),
            stayed_outside_groups=not has_joined,
            fixtures=tuple(fixtures),
        )
        in_step = not self._lockstep or self._lockstep.end_test(outcome.status == "failed")
        self._send(Finished(test, outcome))
        if not in_step:
            os._exit(0)
        if (detector.is_detecting and detector.knows_count) or self._session.is_time_to_replay(self._clock()):
            self._session.end()
        self._tests_run += 1
        self._follow(item.session)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> object:
        """Gives each rank its worker's name, or all of them one temporary folder."""
        value: object = None
        if fixturedef.argname == "worker_id" and self._job.launch == "workers":
            value = os.environ[WORKER_VARIABLE]
        elif fixturedef.argname == "tmp_path" and self._job.launch in ("lifted", "joined", "processes"):
            self._folders += 1
            value = folder = Path(self._job.scratch, "tmp", f"shared{self._folders}")
            folder.mkdir(exist_ok=True)
        if value is not None:
            fixturedef.cached_result = value, fixturedef.cache_key(request), None
        return value

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        """Tests for `absltest.main` read flags, which pytest does not parse. By now a fixture may have."""
        if "absl.testing.absltest" in sys.modules:
            sys.modules["absl.flags"].FLAGS.mark_as_parsed()

    def _pause_if_asked(self) -> None:
        if self._access(self._job.pause_file, os.F_OK):
            self._send(Paused())
            while self._access(self._job.pause_file, os.F_OK):
                self._sleep(PAUSE_SECONDS)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed and call.excinfo:
            # As text: plugins serialise reports, as pytest-forked does for a test that is marked.
            report.ranksweep_raised = dumps(self._instruments.describe(call.excinfo.value)).hex()
            if self._lockstep:
                self._instruments.monitor.raised(call.excinfo.value, linger=True)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Keeps the first failure, be it of the set-up, a subtest, the body or the teardown."""
        if self._outcome.status == "failed":
            return
        if report.failed:
            kept = bytes.fromhex(getattr(report, "ranksweep_raised", ""))
            raised = loads(kept) if kept else Raised("Failed", report.longreprtext[-MAX_MESSAGE:])
            self._outcome = Outcome(status="failed", raised=raised)
        elif report.skipped:
            self._outcome = _skipped(report)
        elif report.when == "call" and report.passed:
            self._outcome = Outcome(status="passed")


def _skipped(report: pytest.TestReport | pytest.CollectReport) -> Outcome:
    if hasattr(report, "wasxfail"):
        return Outcome(
            status="skipped", why=f"{EXPECTED_TO_FAIL}: {report.wasxfail}".rstrip(": ")[:MAX_MESSAGE]
        )
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    reason = re.sub(r"^(Skipped:? ?)+", "", reason)[:MAX_MESSAGE]
    return Outcome(status="skipped", why=f"skipped: {reason}".rstrip(": "), skip_reason=reason)
