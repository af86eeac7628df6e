"""The pytest plugin: keeps the selected tests and reports how each one ends."""

from __future__ import annotations

import linecache
import os
import re
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from .failure import MAX_MESSAGE
from .job import Job, Place, is_selected
from .session import Session

HOLD_SECONDS = 0.02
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


class Plugin:
    def __init__(self, session: Session) -> None:
        self._session, self._instruments = session, session.instruments
        self._project, self._devices, self._lockstep = (
            self._instruments.project,
            session.devices,
            session.lockstep,
        )
        self._result: dict[str, object] = {}
        # Bound now: a fixture may have these patched when we need them.
        self._clock, self._sleep, self._access = time.monotonic, time.sleep, os.access

    @property
    def _job(self) -> Job:
        """In a fork of a template it is no longer the one that the process began with."""
        return self._instruments.job

    def _send(self, event: str, **fields: object) -> None:
        """Of several ranks the first speaks. The sweep hears from each of them what it raised."""
        if not self._lockstep or self._lockstep.rank == 0:
            self._instruments.channel.send(event, **fields)

    def _noting_wish(self, path: str, result: dict[str, object], joined: bool = False) -> dict[str, object]:
        return {**result, "wants_launcher": self._instruments.wishes.wants_launcher(path, result, joined)}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, args: list[str]) -> Generator[None, Any, None]:
        args[:] = without_workers(args)
        outcome = yield
        if outcome.excinfo:
            for path in self._job.files:
                self._not_loaded(path, outcome.excinfo[1])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        paths = [path for path in self._job.files if collector.path in self._ancestry(path)]
        if isinstance(collector, pytest.Module) and paths:
            self._send("loading", path=paths[0])
        report = (yield).get_result()
        for path in paths if not report.passed else ():
            if report.skipped:
                self._send("file", path=path, result=self._noting_wish(path, _skipped(report)))
            else:
                self._not_loaded(path, report.call.excinfo.value)

    def _ancestry(self, path: str) -> list[Path]:
        file = Path(self._job.root, path)
        return [file, *file.parents]

    def _not_loaded(self, path: str, error: BaseException) -> None:
        result = self._noting_wish(path, {"status": "failed", "failure": self._instruments.describe(error)})
        self._devices.export()
        self._send(
            "file",
            path=path,
            result={**result, **self._instruments.finish(), "pinned": self._is_pinned(result)},
        )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: Any, items: list[pytest.Item]
    ) -> Generator[None, Any, None]:
        found = list(items)
        yield
        # The project's hooks come first: they may rename tests, or expect to see them all.
        kept = set(items)
        if self._session.part_ways() and (folders := getattr(config, "_tmp_path_factory", None)):
            folders._given_basetemp = Path(self._session.basetemp)
        wanted = [item for item in found if self._is_wanted(item)]
        chosen = set(wanted)
        self._send(
            "collected",
            tests={self._id(item): self._definition(item) for item in wanted},
            passed_over={
                self._id(item): self._definition(item)
                for item in found
                if self._job.traces and item not in chosen
            },
            files=sorted({self._path(item) for item in found}),
        )
        for item in wanted:
            if item not in kept:
                result = {"status": "skipped", "why": "the project's pytest config deselects it"}
                self._send("finished", test=self._id(item), result=result)
        done = set(self._job.done)
        due = {item for item in wanted if self._id(item) not in done}
        items[:] = [item for item in items if item in due]
        self._devices.export()
        self._session.collected()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, Any, None]:
        # Plugins write their reports now, into the tree that forks share.
        if self._session.is_fork:
            self._session.end()
        yield

    def _is_wanted(self, item: pytest.Item) -> bool:
        test, file = self._id(item), self._job.files.get(self._path(item))
        if file is None:
            return False
        if self._job.only is not None:
            return test in self._job.only
        return is_selected(test, **self._definition(item), file=file)

    def _path(self, item: pytest.Item) -> str:
        return os.path.relpath(item.path, self._job.root)

    def _id(self, item: pytest.Item) -> str:
        # pytest's own ids are relative to its rootdir, which differs between projects of one repository.
        return f"{self._path(item)}::{item.nodeid.partition('::')[2] or item.name}"

    def _definition(self, item: pytest.Item) -> Place:
        file, line, _ = item.reportinfo()
        return self._project.place(str(file), (line or 0) + 1) or Place(path=self._path(item), line=0)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        test = self._id(item)
        self._result = {}
        self._give_way()
        self._send("started", test=test, pinned=self._devices.pinned)
        member, reach = self._instruments.member, self._instruments.reach
        if self._lockstep:
            self._lockstep.meet()
            member.resume(anew=True)
        for observer in self._session.observers:
            observer.start(test, item)
        start, joins = self._clock(), member.joins - self._instruments.is_in_group
        yield
        result = self._result or {"status": "not-run", "why": "pytest stopped before the test ended"}
        result.update(
            seconds=self._clock() - start, devices=self._devices.actual(), pinned=self._is_pinned(result)
        )
        for observer in self._session.observers:
            result.update(observer.finish())
        result = self._noting_wish(self._path(item), result, member.joins > joins)
        if member.joins > joins or result["wants_launcher"]:
            reach.give_up()
        result["blind"] = reach.is_blind(result)
        in_step = not self._lockstep or self._lockstep.end_test(result["status"] == "failed")
        self._send("finished", test=test, result=result)
        if not in_step:
            os._exit(0)
        if (reach.is_scouting and reach.has_met) or self._session.is_time_to_replay(self._clock()):
            self._session.end()

    def _is_pinned(self, result: dict[str, Any]) -> bool:
        jax, frames = self._instruments.jax, (result.get("failure") or {}).get("frames") or ()
        lines = (
            linecache.getline(os.path.join(self._job.root, at["path"]), at["line"]) for at in frames[-1:]
        )
        return self._devices.pinned or bool(jax and any(map(jax.pins, lines)))

    def _give_way(self) -> None:
        if self._access(self._job.hold, os.F_OK):
            self._send("held")
            while self._access(self._job.hold, os.F_OK):
                self._sleep(HOLD_SECONDS)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed and call.excinfo:
            report.ranksweep_failure = self._instruments.describe(call.excinfo.value)
            if self._lockstep:
                self._instruments.member.raised(call.excinfo.value, linger=True)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """The first failure stands, be it of the set-up, a subtest, the body or the teardown."""
        if self._result.get("status") == "failed":
            return
        if report.failed:
            unexplained = {"type": "Failed", "message": report.longreprtext[-MAX_MESSAGE:]}
            self._result = {"status": "failed", "failure": getattr(report, "ranksweep_failure", unexplained)}
        elif report.skipped:
            self._result = _skipped(report)
        elif report.when == "call" and report.passed:
            self._result = {"status": "passed"}


def _skipped(report: pytest.TestReport | pytest.CollectReport) -> dict[str, object]:
    if hasattr(report, "wasxfail"):
        return {"status": "skipped", "why": f"expected to fail: {report.wasxfail}".rstrip(": ")[:MAX_MESSAGE]}
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    reason = re.sub(r"^(Skipped:? ?)+", "", reason)
    return {"status": "skipped", "why": f"skipped: {reason}".rstrip(": ")[:MAX_MESSAGE]}
