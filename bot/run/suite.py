"""Runs a downstream suite's command at one count, and collects the JUnit XML that this run wrote."""

import glob
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.model import Platform, Status
from bot.policy import Downstream
from bot.run.command import Ended, run_command, shell
from bot.run.environment import probe_environment
from bot.run.gpus import Gpus
from bot.run.junit import MAX_DETAIL_CHARS, BadXml, Case, read_cases
from bot.run.sweeper import Progress
from bot.run.workspace import Workspace

OUT_OF_TIME = Case(Status.NOT_RUN, "the job's time ran out")


@dataclass(frozen=True)
class SuiteRun:
    # How the command itself ended. It has passed if it accounted for its cases, even for failing ones.
    whole: Case
    cases: Mapping[str, Case] = field(default_factory=dict)
    seconds: float = 0


@dataclass(frozen=True)
class Bench:
    """What every run of a suite shares."""

    gpus: Gpus
    python: Path
    env: Mapping[str, str]
    progress: Progress
    # When the job ends, by the wall clock.
    deadline: float

    def run(self, suite: Downstream, root: Path, count: int, ahead: Sequence[str] = ()) -> SuiteRun:
        """`ahead` holds folders of the copy at `root` that go before whatever is installed."""
        if time.time() > self.deadline:
            return SuiteRun(OUT_OF_TIME)
        self.progress(f"downstream: {suite.name} at {count}")
        with _scratch() as tmp, self.gpus.lease(count) as lease:
            own = tmp / "junit.xml"
            env = {**self._environment(root, tmp, count, ahead), **lease, "RANKSWEEP_JUNIT": str(own)}
            before, start = _reports(root, suite.junit), time.monotonic()
            ended = run_command(
                shell(suite.command), root, env, suite.timeout, lambda: time.time() > self.deadline
            )
            seconds = time.monotonic() - start
            if ended.status is None:
                return SuiteRun(_stopped(ended, seconds, suite), seconds=seconds)
            # What another count, or a cache, left behind says nothing of this one.
            fresh = [file for file, stamp in _reports(root, suite.junit).items() if before.get(file) != stamp]
            return _account([own] if own.is_file() else fresh, ended, seconds)

    def _environment(self, root: Path, tmp: Path, count: int, ahead: Sequence[str]) -> dict[str, str]:
        path = os.pathsep.join([*ahead, self.env.get("PYTHONPATH", "")])
        env = probe_environment(os.environ, {**self.env, "PYTHONPATH": path}, self.python, root, "", tmp)
        env["RANKSWEEP_COUNT"] = str(count)
        if self.gpus.platform is Platform.SIMULATED:
            flags = f"{env.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={count}"
            return env | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags.strip()}
        # Told its platforms, JAX raises an error where it would have fallen back.
        return env | {"JAX_PLATFORMS": f"{self.gpus.platform},cpu"}


@contextmanager
def copy_of(codebase: Codebase) -> Iterator[Path]:
    """One copy serves all counts, so that a build tool builds once."""
    with _scratch() as scratch:
        root = scratch / "tree"
        Workspace(codebase).copy_to(root)
        if isinstance(codebase, BaseCodebase):
            _unlink_builds(root, codebase)
        yield root


def _unlink_builds(root: Path, base: BaseCodebase) -> None:
    """The files that git ignores were built from the head, and would pass its faults off as the base's."""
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


def _stopped(ended: Ended, seconds: float, suite: Downstream) -> Case:
    if ended.flooded:
        return Case(Status.NOT_RUN, "it wrote more output than the sweep accepts")
    if seconds < suite.timeout:
        return OUT_OF_TIME
    return Case(Status.TIMED_OUT, f"it did not end within {suite.timeout:g} s", ended.log[-MAX_DETAIL_CHARS:])


def _account(files: Sequence[Path], ended: Ended, seconds: float) -> SuiteRun:
    try:
        cases = read_cases(files)
        if not cases:
            raise BadXml("its JUnit XML holds no case" if files else "it wrote no JUnit XML")
        if ended.status and not any(case.status is Status.FAILED for case in cases.values()):
            raise BadXml("no case failed")
    except BadXml as error:
        if not ended.status:
            return SuiteRun(Case(Status.NOT_RUN, str(error)))
        why = f"the command ended with status {ended.status}, and {error}: {ended.last_words}"
        return SuiteRun(Case(Status.CRASHED, why, ended.log[-MAX_DETAIL_CHARS:]))
    if all(case.status is Status.SKIPPED for case in cases.values()):
        return SuiteRun(Case(Status.SKIPPED, "every case was skipped"), cases)
    return SuiteRun(Case(Status.PASSED), cases, seconds)
