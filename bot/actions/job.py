"""The workflow's main step: from its inputs to a report in the file that is named, whatever goes wrong."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, Json, ValidationError

from bot.actions.check import Stopped, run_check
from bot.actions.setup import SetupFailed, build_environment
from bot.analysis.git import commit
from bot.model import Frozen, Report, UsageError
from bot.policy import parse_policy
from bot.render import FORMATS
from bot.render.annotations import inert

PREFIX = "RANKSWEEP_INPUT_"
# The share of the job's timeout that is ours. The rest is for the steps before and the upload after.
OUR_SHARE = 0.85
Sha = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]


class Inputs(Frozen):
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
        except (Stopped, SetupFailed, UsageError) as error:
            what = "the project's environment" if isinstance(error, SetupFailed) else "the job"
            report = Report.could_not_check(what, str(error)).model_copy(update={"head": given.get("head")})
    output.write_text(FORMATS["json"](report), encoding="utf-8")
    print(inert(FORMATS["text"](report)))
    return report.verdict.exit_status


def _inputs(given: Mapping[str, str]) -> Inputs:
    try:
        return Inputs.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise Stopped(f"the workflow's input `{fault['loc'][0]}` is wrong: {fault['msg']}") from None


def _check(inputs: Inputs, root: Path, folder: Path, env: Mapping[str, str]) -> Report:
    deadline = time.monotonic() + inputs.timeout * 60 * OUR_SHARE
    if (actual := commit(root, "HEAD")) != inputs.head:
        raise Stopped(f"the runner checked out {actual}, not the approved commit")
    policy = parse_policy(inputs.config.encode(errors="replace"), "the workflow's input `config`")
    options = ["--base", inputs.base, *(["--gpu"] if inputs.lane == "gpu" else [])]
    if policy.setup:
        built = build_environment(policy.setup, root, folder / "env", env, deadline - time.monotonic())
        options += ["--python", str(built)]
    # Each step of a review has a budget of its own. One that runs out says what it cut; a timeout cannot.
    budget = max(1.0, min(policy.budget, (deadline - time.monotonic()) / 2))
    (folder / "config").write_text(policy.model_copy(update={"budget": budget}).as_text(), encoding="utf-8")
    options += ["--config", str(folder / "config"), f"--suites-within={(deadline - time.monotonic()) * 0.9}"]
    options += [f"--also=./{test}" if test.startswith("@") else f"--also={test}" for test in inputs.also]
    return run_check(options, env, deadline - time.monotonic()).model_copy(update={"head": inputs.head})


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
