"""`ranksweep check` on a checkout, in the sandbox."""

import asyncio
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bot.analysis.cache import VARIABLE
from bot.sandbox import disk, entry, selection
from bot.sandbox.bubblewrap import CHECKOUT, SandboxTask
from bot.sandbox.checkout import Checkout
from bot.sandbox.git import PLAIN_GIT
from bot.sandbox.limits import Deadline, Limit, ReviewStopped, over_limit
from bot.sandbox.mounts import interpreter_paths
from bot.sandbox.outcomes import OFF, OutcomeArchive
from bot.sandbox.process import OutputTooLarge, ProcessResult, collect_output, started
from bot.sandbox.run import run_sandboxed
from bot.sandbox.settings import SandboxSettings

_NAME = "the review"
_CONFIG = Path("/ranksweep.yml")
# The sandbox reports a signal as a shell does, and we as Python does.
_SIGNALLED = 128


@dataclass(frozen=True)
class ProjectPython:
    """The project's Python, by its path in the sandbox, and what it needs there."""

    path: Path
    visible: Sequence[Path] = ()
    mounts: Mapping[Path, Path] = field(default_factory=dict)


async def operator_python(python: str | Path) -> ProjectPython:
    """One that the operator made, by its full path."""
    return ProjectPython(Path(python), await interpreter_paths(python))


async def run_check(
    checkout: Checkout,
    config: bytes,
    python: ProjectPython | None,
    settings: SandboxSettings,
    *,
    seconds: float,
    variables: Mapping[str, str],
    arguments: Sequence[str] = (),
    outcomes: OutcomeArchive | None = None,
) -> ProcessResult:
    """The output is the JSON report. With no interpreter only the rules run."""

    async def keep(scratch: int) -> None:
        if outcomes:
            await outcomes.keep(f"/proc/self/fd/{scratch}", [scratch])

    cache = {VARIABLE: f"{entry.SCRATCH[0]}/{entry.OUTCOMES}"} if outcomes else OFF
    seed = {Path(entry.SEED): outcomes.seed} if outcomes and outcomes.seed else {}
    task = SandboxTask(
        name=_NAME,
        function="bot.cli:main",
        arguments=[*_check_arguments(checkout, _CONFIG, python.path if python else None), *arguments],
        deadline=_deadline(seconds),
        variables={**variables, **cache},
        visible=python.visible if python else (),
        mounts={**(python.mounts if python else {}), **seed},
    )
    done = await run_sandboxed(_in_checkout(task, checkout, config), settings, keep)
    return replace(done, status=_SIGNALLED - done.status) if done.status > _SIGNALLED else done


async def reaches_tests(checkout: Checkout, config: bytes, settings: SandboxSettings, seconds: float) -> bool:
    """In doubt it does, and the review says what is wrong."""
    arguments = [checkout.compared_with, str(_CONFIG)]
    task = SandboxTask(_NAME, f"{selection.__name__}:main", arguments, _deadline(seconds))
    done = await run_sandboxed(_in_checkout(task, checkout, config), settings)
    return done.status != selection.NO_TESTS


def _check_arguments(checkout: Checkout, config_file: Path, python: str | Path | None) -> list[str]:
    how = ["--python", str(python)] if python else ["--static-only"]
    return ["check", "--base", checkout.compared_with, "--config", str(config_file), "--format", "json", *how]


def _deadline(seconds: float) -> Deadline:
    late = f"took more than {seconds:g} s, the limit that follows from `budget` in the config"
    return Deadline(seconds, late)


def _write_config(checkout: Checkout, config: bytes) -> Path:
    file = checkout.root.with_name(_CONFIG.name)
    file.write_bytes(config)
    file.chmod(0o644)
    return file


def _in_checkout(task: SandboxTask, checkout: Checkout, config: bytes) -> SandboxTask:
    return replace(
        task,
        # Tests can write to the home folder, and the check's own git must not take orders from there.
        variables={**task.variables, "GIT_CONFIG_GLOBAL": "/etc/gitconfig"},
        mounts={CHECKOUT: checkout.root, _CONFIG: _write_config(checkout, config), **task.mounts},
        folder=CHECKOUT,
    )


async def run_unsandboxed(
    checkout: Checkout,
    config: bytes,
    python: str | None,
    settings: SandboxSettings,
    *,
    seconds: float,
    variables: Mapping[str, str],
    grace: float,
    outcomes: OutcomeArchive | None = None,
) -> ProcessResult:
    """Only time and output are limited. `grace` lets the check end its own tests when it is stopped."""
    arguments = _check_arguments(checkout, _write_config(checkout, config), python)
    # -I keeps the checkout, which may have a package called `bot`, off the import path.
    command = [sys.executable, "-I", "-m", "bot", *arguments]
    limit = settings.limits[Limit.OUTPUT]
    # Not beside the checkout: tests make Unix sockets here, whose paths must be short.
    scratch = Path(tempfile.mkdtemp(prefix="rs-"))
    try:
        (scratch / "home").mkdir()
        env = {"HOME": str(scratch / "home"), "TMPDIR": str(scratch), **PLAIN_GIT, **variables}
        env |= {VARIABLE: str(scratch / entry.OUTCOMES)} if outcomes else OFF
        if outcomes and outcomes.seed:
            await asyncio.to_thread(entry.unpack, str(outcomes.seed), str(scratch))
        async with started(command, env, folder=checkout.root, grace=grace) as process:
            done = await asyncio.wait_for(collect_output(process, limit), seconds)
        if outcomes:
            await outcomes.keep(str(scratch))
        return done
    except TimeoutError:
        why = _deadline(seconds).over_limit
    except OutputTooLarge:
        why = over_limit(Limit.OUTPUT, limit)
    finally:
        await disk.remove(scratch)
    raise ReviewStopped(f"{_NAME} was stopped: it {why}")
