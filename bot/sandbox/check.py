"""`ranksweep check` on a checkout, in the sandbox."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bot.analysis.cache import VARIABLE
from bot.sandbox import entry, selection, view
from bot.sandbox.bubblewrap import CHECKOUT, Task
from bot.sandbox.checkout import Checkout
from bot.sandbox.confine import confine
from bot.sandbox.limits import Deadline
from bot.sandbox.outcomes import OFF, Outcomes
from bot.sandbox.process import Finished
from bot.sandbox.settings import SandboxSettings

NAME = "the review"
_CONFIG = Path("/ranksweep.yml")
# The sandbox reports a signal as a shell does, and we as Python does.
_SIGNALLED = 128


@dataclass(frozen=True)
class Interpreter:
    """The project's Python, by its path in the sandbox, and what it needs there."""

    path: Path
    shown: Sequence[Path] = ()
    mounts: Mapping[Path, Path] = field(default_factory=dict)


async def named_interpreter(python: str | Path) -> Interpreter:
    """One that the operator made, by its full path."""
    return Interpreter(Path(python), await view.interpreter_paths(python))


async def run_check(
    checkout: Checkout,
    config: bytes,
    python: Interpreter | None,
    settings: SandboxSettings,
    *,
    seconds: float,
    variables: Mapping[str, str],
    arguments: Sequence[str] = (),
    outcomes: Outcomes | None = None,
) -> Finished:
    """The output is the JSON report. With no interpreter only the rules run."""

    async def keep(scratch: int) -> None:
        if outcomes:
            await outcomes.keep(f"/proc/self/fd/{scratch}", [scratch])

    cache = {VARIABLE: f"{entry.SCRATCH[0]}/{entry.OUTCOMES}"} if outcomes else OFF
    seed = {Path(entry.SEED): outcomes.seed} if outcomes and outcomes.seed else {}
    task = Task(
        name=NAME,
        function="bot.cli:main",
        arguments=[*check_arguments(checkout, _CONFIG, python.path if python else None), *arguments],
        deadline=review_deadline(seconds),
        variables={**variables, **cache},
        shown=python.shown if python else (),
        mounts={**(python.mounts if python else {}), **seed},
    )
    done = await confine(_in_checkout(task, checkout, config), settings, keep)
    return replace(done, status=_SIGNALLED - done.status) if done.status > _SIGNALLED else done


async def reaches_tests(checkout: Checkout, config: bytes, settings: SandboxSettings, seconds: float) -> bool:
    """In doubt it does, and the review says what is wrong."""
    arguments = [checkout.compared_with, str(_CONFIG)]
    task = Task(NAME, f"{selection.__name__}:main", arguments, review_deadline(seconds))
    done = await confine(_in_checkout(task, checkout, config), settings)
    return done.status != selection.NO_TESTS


def check_arguments(checkout: Checkout, config_file: Path, python: str | Path | None) -> list[str]:
    how = ["--python", str(python)] if python else ["--static-only"]
    return ["check", "--base", checkout.compared_with, "--config", str(config_file), "--format", "json", *how]


def review_deadline(seconds: float) -> Deadline:
    late = f"took more than {seconds:g} s, the limit that follows from `budget` in the config"
    return Deadline(seconds, late)


def write_config(checkout: Checkout, config: bytes) -> Path:
    file = checkout.root.with_name(_CONFIG.name)
    file.write_bytes(config)
    file.chmod(0o644)
    return file


def _in_checkout(task: Task, checkout: Checkout, config: bytes) -> Task:
    return replace(
        task,
        # Tests can write to the home folder, and the check's own git must not take orders from there.
        variables={**task.variables, "GIT_CONFIG_GLOBAL": "/etc/gitconfig"},
        mounts={CHECKOUT: checkout.root, _CONFIG: write_config(checkout, config), **task.mounts},
        folder=CHECKOUT,
    )
