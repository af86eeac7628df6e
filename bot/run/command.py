"""Runs a command on leased GPUs, and reads its tests' results from the JUnit XML that it wrote."""

import glob
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.model import Location, Platform, Status
from bot.probe.frameworks import FRAMEWORKS
from bot.run.environment import probe_environment
from bot.run.failure import Failure, FailureKind
from bot.run.gpus import Gpus, confined
from bot.run.host_trouble import unless_hosts_fault
from bot.run.junit import MAX_DETAIL_CHARS, BadXml, JUnitCase, read_cases
from bot.run.requests import Budget, RunRequest
from bot.run.results import Grid, Run, RunResult, not_run
from bot.run.shell import CommandExit, run_command, shell
from bot.run.workspace import Workspace
from bot.selection.entries import CommandEntry

_OUT_OF_TIME = not_run("the job's time ran out")
# How the command itself ended, and its tests by name. It passes if it reports them, even as failing.
_Results = tuple[RunResult, Mapping[str, JUnitCase]]


class CommandRunner:
    """Runs one request at a time, since counts may share a build folder and the name of their XML."""

    def __init__(
        self,
        python: Path,
        env: Mapping[str, str],
        progress: Callable[[str], None],
        gpus: Gpus | None,
        is_late: Callable[[], bool],
        resources: ExitStack,
    ) -> None:
        self._python, self._env, self._progress = python, env, progress
        self._gpus, self._is_late = gpus, is_late
        self._copy = resources.enter_context(ExitStack())
        self._copied: tuple[str, Codebase, Path] | None = None

    def run(self, requests: Sequence[RunRequest], budget: Budget) -> Grid:
        """The command's own timeout and the job's deadline take the place of the budget."""
        grid = Grid()
        for request in requests:
            entry = request.entry
            assert isinstance(entry, CommandEntry)
            whole, cases = self._run(entry, request.commit, request.topology.devices)
            tests = {entry.id: whole} | {f"{entry.id}::{name}": _result(case) for name, case in cases.items()}
            # A fault in a collective often leaves no XML, so the command as a whole is one more test.
            files = (
                {} if cases else {entry.id: not_run(whole.failure.message if whole.failure else whole.why)}
            )
            defined = {test: _place(entry, result.failure) for test, result in tests.items()}
            grid.update(Grid({request.topology: Run(tests, files, defined)}))
        return grid

    def _run(self, entry: CommandEntry, commit: Codebase, count: int) -> _Results:
        if not self._gpus:
            return RunResult(status=Status.NEEDS_GPU, why="needs a GPU: commands run only with --gpu"), {}
        if self._is_late():
            return _OUT_OF_TIME, {}
        suite, root = entry.suite, self._copy_of(entry, commit)
        self._progress(f"{entry.id} at {count}")
        with _scratch() as tmp, self._gpus.lease(count) as lease:
            path = os.pathsep.join([*entry.import_roots, self._env.get("PYTHONPATH", "")])
            env = probe_environment(
                os.environ, {**self._env, "PYTHONPATH": path}, self._python, root, "", tmp
            )
            platform = self._gpus.platform if self._gpus.platform.is_real_gpu else Platform.CPU
            for framework in FRAMEWORKS.values():
                env |= framework.command_environment(env, platform, count)
            own = tmp / "junit.xml"
            env = confined(env, lease) | {"RANKSWEEP_COUNT": str(count), "RANKSWEEP_JUNIT": str(own)}
            before, start = _reports(root, suite.junit), time.monotonic()
            ended = run_command(shell(suite.command), root, env, suite.timeout, self._is_late)
            seconds = time.monotonic() - start
            if ended.status is None:
                return _stopped(ended, seconds, suite.timeout), {}
            # What another count, or a cache, left behind says nothing of this one.
            fresh = [file for file, stamp in _reports(root, suite.junit).items() if before.get(file) != stamp]
            return _account([own] if own.is_file() else fresh, ended, seconds)

    def _copy_of(self, entry: CommandEntry, commit: Codebase) -> Path:
        """Gives one copy of the commit for all of an entry's runs, so that a build tool builds once."""
        if not self._copied or self._copied[:2] != (entry.id, commit):
            self._copy.close()
            root = self._copy.enter_context(_scratch()) / "tree"
            commit.shared(Workspace).copy_to(root)
            if isinstance(commit, BaseCodebase):
                _unlink_builds(root, commit)
            self._copied = entry.id, commit, root
        return self._copied[2]


def _unlink_builds(root: Path, base: BaseCodebase) -> None:
    """Removes the files that git ignores. They were built from the head, and would bring its faults along."""
    for folder, folders, files in os.walk(root):
        for link in (Path(folder, name) for name in (*folders, *files)):
            ignored = link.is_symlink() and link.relative_to(root).as_posix() not in base.paths
            if ignored and not os.path.exists(link / "pyvenv.cfg"):
                link.unlink()


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ranksweep-", ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def _reports(root: Path, pattern: str | None) -> dict[Path, tuple[int, int]]:
    names = glob.glob(pattern, root_dir=root, recursive=True) if pattern else []
    files = sorted({(root / name).resolve() for name in names if os.path.isfile(root / name)})
    return {file: (file.stat().st_ino, file.stat().st_ctime_ns) for file in files}


def _place(entry: CommandEntry, failure: Failure | None) -> Location:
    return entry.place(f"{failure.message} {failure.log}") if failure else Location(entry.id, 0)


def _failed(status: Status, kind: FailureKind, message: str, log: str) -> RunResult:
    failure = Failure(kind, message=message, log=log[-MAX_DETAIL_CHARS:])
    return unless_hosts_fault(RunResult(status=status, gap=True, failure=failure))


def _result(case: JUnitCase) -> RunResult:
    if case.status is Status.FAILED:
        return _failed(case.status, FailureKind.RAISED, case.why, case.detail)
    why = f"skipped: {case.why}".rstrip(": ") if case.status is Status.SKIPPED else ""
    return RunResult(status=case.status, why=why, skip_reason=case.why)


def _stopped(ended: CommandExit, seconds: float, timeout: float) -> RunResult:
    if ended.flooded:
        return not_run("it wrote more output than the sweep accepts")
    if seconds < timeout:
        return _OUT_OF_TIME
    result = _failed(Status.TIMED_OUT, FailureKind.STALLED, f"it did not end within {timeout:g} s", ended.log)
    return replace(result, seconds=seconds)


def _account(files: Sequence[Path], ended: CommandExit, seconds: float) -> _Results:
    try:
        cases = read_cases(files)
        if not cases:
            raise BadXml("its JUnit XML holds no case" if files else "it wrote no JUnit XML")
        if ended.status and not any(case.status is Status.FAILED for case in cases.values()):
            raise BadXml("no case failed")
    except BadXml as error:
        if not ended.status:
            return not_run(str(error)), {}
        why = f"the command ended with status {ended.status}, and {error}: {ended.last_words}"
        return _failed(Status.CRASHED, FailureKind.CRASH, why, ended.log), {}
    if all(case.status is Status.SKIPPED for case in cases.values()):
        return RunResult(status=Status.SKIPPED, why="every case was skipped", gap=True), cases
    return RunResult(status=Status.PASSED, seconds=seconds), cases
