"""The workflow's main step: runs the check, and writes a report file whatever goes wrong.

Workflow files in users' repositories call this module by name, so it must not move.
"""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, Json, ValidationError

from bot.actions import EVERYTHING
from bot.actions.check import NoReport, run_check
from bot.analysis.git import commit
from bot.model import Frozen, Report, UsageError
from bot.policy import parse_policy
from bot.render import FORMATS
from bot.render.annotations import inert
from bot.run.shell import run_command, shell

PREFIX = "RANKSWEEP_INPUT_"
# The share of the job's timeout that is ours. The rest is for the steps before and the upload after.
_TIMEOUT_SHARE = 0.85
Sha = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]


class _SetupFailed(Exception):
    """The config's `setup` command failed."""


def _build_environment(setup: str, root: Path, folder: Path, env: Mapping[str, str], seconds: float) -> Path:
    """Runs the command in a new, active virtual environment at `folder`, and returns the one to test in."""
    # Last on the PATH, ranksweep's own folder supplies uv to a runner that has none.
    path = os.pathsep.join(
        [str(folder / "bin"), env.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    )
    # A cache on a runner's disk would carry one pull request's files into the next job.
    uncached = {"PIP_NO_CACHE_DIR": "1", "UV_CACHE_DIR": f"{folder}-cache"}
    active = {**env, **uncached, "VIRTUAL_ENV": str(folder), "PATH": path}
    script = f'python3 -I -m venv "$VIRTUAL_ENV"; hash -r\n{setup}'
    ended = run_command(shell(script), root, active, seconds)
    print(inert(ended.log), file=sys.stderr)
    if ended.status is None:
        cause = "wrote too much output" if ended.flooded else "did not end within the job's timeout"
        raise _SetupFailed(f"`setup` {cause}: {ended.last_words}")
    if ended.status:
        raise _SetupFailed(f"`setup` ended with status {ended.status}: {ended.last_words}")
    # uv and Poetry may prefer to make one of their own.
    return root / ".venv" if (root / ".venv/bin/python").exists() else folder


class _WorkflowInputs(Frozen):
    lane: Literal["gpu", "cpu"]
    head: Sha
    base: Sha
    timeout: Annotated[float, Field(gt=0, le=5 * 24 * 60)]
    config: str
    also: Json[list[str]]


def main(output: Path) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    given = {
        name.removeprefix(PREFIX).lower(): text
        for name, text in os.environ.items()
        if name.startswith(PREFIX)
    }
    env = {name: text for name, text in os.environ.items() if not name.startswith(PREFIX)}
    with tempfile.TemporaryDirectory(dir=output.parent, ignore_cleanup_errors=True) as folder:
        try:
            report = _check(_inputs(given), Path.cwd(), Path(folder), env)
        except (NoReport, _SetupFailed, UsageError) as error:
            what = "the project's environment" if isinstance(error, _SetupFailed) else "the job"
            report = Report.could_not_check(what, str(error)).model_copy(update={"head": given.get("head")})
    output.write_text(FORMATS["json"](report), encoding="utf-8")
    print(inert(FORMATS["text"](report)))
    return report.verdict.exit_status


def _inputs(given: Mapping[str, str]) -> _WorkflowInputs:
    try:
        return _WorkflowInputs.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise NoReport(f"the workflow's input `{problem['loc'][0]}` is wrong: {problem['msg']}") from None


def _check(inputs: _WorkflowInputs, root: Path, folder: Path, env: Mapping[str, str]) -> Report:
    deadline = time.monotonic() + inputs.timeout * 60 * _TIMEOUT_SHARE
    if (actual := commit(root, "HEAD")) != inputs.head:
        raise NoReport(f"the runner checked out {actual}, not the approved commit")
    policy = parse_policy(inputs.config.encode(errors="replace"), "the workflow's input `config`")
    is_whole = inputs.base == inputs.head and inputs.also == EVERYTHING
    options = [*(EVERYTHING if is_whole else ["--base", inputs.base]), *["--gpu"] * (inputs.lane == "gpu")]
    if policy.setup:
        built = _build_environment(policy.setup, root, folder / "env", env, deadline - time.monotonic())
        options += ["--python", str(built)]
    # Leave time for more than one step's budget. A spent budget reports what was cut, and a timeout cannot.
    budget = max(1.0, min(policy.budget, (deadline - time.monotonic()) / 2))
    (folder / "config").write_text(policy.model_copy(update={"budget": budget}).as_text(), encoding="utf-8")
    options += ["--config", str(folder / "config"), f"--suites-within={(deadline - time.monotonic()) * 0.9}"]
    options += [f"--also=./{test}" if test.startswith("@") else f"--also={test}" for test in inputs.also]
    return run_check(options, env, deadline - time.monotonic()).model_copy(update={"head": inputs.head})


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
