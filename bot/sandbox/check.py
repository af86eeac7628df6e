"""Runs `ranksweep check` on a checkout, in the sandbox or without it."""

import asyncio
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bot.analysis.cache import VARIABLE
from bot.sandbox import entry, selection
from bot.sandbox.bubblewrap import CHECKOUT, SandboxTask, interpreter_paths
from bot.sandbox.checkout import Checkout
from bot.sandbox.disk_cache import remove_folder
from bot.sandbox.git import PLAIN_GIT
from bot.sandbox.outcomes import OFF, OutcomeArchive
from bot.sandbox.process import OutputTooLarge, ProcessResult, collect_output, started
from bot.sandbox.run import run_sandboxed
from bot.sandbox.settings import Deadline, Limit, ReviewStopped, SandboxSettings, over_limit

_NAME = "the review"
_CONFIG = Path("/ranksweep.yml")
# The sandbox reports signal N as 128 + N, like a shell. We return -N, like Python.
_SIGNALLED = 128


@dataclass(frozen=True)
class ProjectPython:
    """The project's interpreter: its path in the sandbox, and the mounts that it needs."""

    path: Path
    visible: Sequence[Path] = ()
    mounts: Mapping[Path, Path] = field(default_factory=dict)


async def operator_python(python: str | Path) -> ProjectPython:
    """Describes an interpreter that the operator made, given its full path."""
    return ProjectPython(Path(python), await interpreter_paths(python))


@dataclass(frozen=True)
class CheckCommand:
    """One `ranksweep check`, whose stdout is the JSON report. With no interpreter, only the rules run."""

    checkout: Checkout
    config: bytes
    settings: SandboxSettings
    seconds: float
    variables: Mapping[str, str] = field(repr=False)
    outcomes: OutcomeArchive | None = None
    # Whether to check all tests and scripts, and not what a change reaches.
    is_whole: bool = False
    # It gets stderr as it arrives, and with that the findings that are confirmed early.
    on_errors: Callable[[bytes], None] | None = None

    async def run_sandboxed(self, python: ProjectPython | None) -> ProcessResult:
        outcomes = self.outcomes if python else None

        async def keep(scratch: int) -> None:
            if outcomes:
                await outcomes.keep(f"/proc/self/fd/{scratch}", [scratch])

        cache = {VARIABLE: f"{entry.SCRATCH[0]}/{entry.OUTCOMES}"} if outcomes else OFF
        task = self._task("bot.cli:main", self._arguments(_CONFIG, python.path if python else None))
        task = replace(task, variables={**self.variables, **cache, **task.variables})
        if python:
            seed = {Path(entry.SEED): outcomes.seed} if outcomes and outcomes.seed else {}
            task = replace(task, visible=python.visible, mounts={**task.mounts, **python.mounts, **seed})
        done = await run_sandboxed(task, self.settings, keep, self.on_errors)
        return replace(done, status=_SIGNALLED - done.status) if done.status > _SIGNALLED else done

    async def run_unsandboxed(self, python: str | None, grace: float) -> ProcessResult:
        """Limits only time and output. When stopped, the check has `grace` seconds to end its tests."""
        # -I keeps the checkout, which may have a package called `bot`, off the import path.
        command = [sys.executable, "-I", "-m", "bot", *self._arguments(self._write_config(), python)]
        outcomes, max_output = self.outcomes if python else None, self.settings.limits[Limit.OUTPUT]
        # Not beside the checkout: tests make Unix sockets here, whose paths must be short.
        scratch = Path(tempfile.mkdtemp(prefix="rs-"))
        try:
            (scratch / "home").mkdir()
            env = {"HOME": str(scratch / "home"), "TMPDIR": str(scratch), **PLAIN_GIT, **self.variables}
            env |= {VARIABLE: str(scratch / entry.OUTCOMES)} if outcomes else OFF
            if outcomes and outcomes.seed:
                await asyncio.to_thread(entry.unpack, str(outcomes.seed), str(scratch))
            async with started(command, env, folder=self.checkout.root, grace=grace) as process:
                done = await asyncio.wait_for(
                    collect_output(process, max_output, self.on_errors), self.seconds
                )
            if outcomes:
                await outcomes.keep(str(scratch))
            return done
        except TimeoutError:
            why = self._deadline().over_limit
        except OutputTooLarge:
            why = over_limit(Limit.OUTPUT, max_output)
        finally:
            await remove_folder(scratch)
        raise ReviewStopped(f"{_NAME} was stopped: it {why}")

    async def reaches_tests(self) -> bool:
        """Whether the change selects any test. True if selection crashes, so that the review reports why."""
        if self.is_whole:
            return True
        task = self._task(f"{selection.__name__}:main", [self.checkout.compared_with, str(_CONFIG)])
        return (await run_sandboxed(task, self.settings)).status != selection.NO_TESTS

    def _arguments(self, config_file: Path, python: str | Path | None) -> list[str]:
        what = ["."] if self.is_whole else ["--base", self.checkout.compared_with]
        how = ["--python", str(python)] if python else ["--static-only"]
        return ["check", *what, "--config", str(config_file), "--format", "json", *how]

    def _task(self, function: str, arguments: Sequence[str]) -> SandboxTask:
        # Tests can write to the home folder, so the check's own git must not read its config from there.
        variables = {"GIT_CONFIG_GLOBAL": "/etc/gitconfig"}
        mounts = {CHECKOUT: self.checkout.root, _CONFIG: self._write_config()}
        return SandboxTask(_NAME, function, arguments, self._deadline(), variables, (), mounts, CHECKOUT)

    def _deadline(self) -> Deadline:
        late = f"took more than {self.seconds:g} s, the limit that follows from `budget` in the config"
        return Deadline(self.seconds, late)

    def _write_config(self) -> Path:
        file = self.checkout.root.with_name(_CONFIG.name)
        file.write_bytes(self.config)
        file.chmod(0o644)
        return file
