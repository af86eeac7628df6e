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
from bot.actions.absent_files import absent_files
from bot.actions.check import NoReport, run_check
from bot.actions.checkout import accept_any_owner, checked_out
from bot.actions.environment import Environment, NotBuilt
from bot.diagnose.missing_files import with_missing
from bot.model import Frozen, Report, UsageError, Verdict
from bot.policy import parse_policy
from bot.render import FORMATS
from bot.render.annotations import inert

PREFIX = "RANKSWEEP_INPUT_"
# The share of the job's timeout that is ours. The rest is for the steps before and the upload after.
_TIMEOUT_SHARE = 0.85
Sha = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]


class _WorkflowInputs(Frozen):
    lane: Literal["gpu", "cpu"]
    head: Sha
    base: Sha
    timeout: Annotated[float, Field(gt=0, le=5 * 24 * 60)]
    config: str
    also: Json[list[str]]
    # Of the workflow file. The first knew nothing of containers, submodules and LFS.
    revision: int = 1


def main(output: Path) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    given = {
        name.removeprefix(PREFIX).lower(): text
        for name, text in os.environ.items()
        if name.startswith(PREFIX)
    }
    with tempfile.TemporaryDirectory(dir=output.parent, ignore_cleanup_errors=True) as folder:
        try:
            os.environ |= accept_any_owner(Path(folder), os.environ)
            env = {name: text for name, text in os.environ.items() if not name.startswith(PREFIX)}
            report = _check(_inputs(given), Path.cwd(), Path(folder), env)
        except (NoReport, NotBuilt, UsageError) as error:
            what = error.what if isinstance(error, NotBuilt) else "the job"
            report = Report.could_not_check(what, str(error)).model_copy(update={"head": given.get("head")})
    output.write_text(FORMATS["json"](report), encoding="utf-8")
    print(inert(FORMATS["text"](report)))
    # The run belongs to the default branch, which a pull request's finding must not mark as failing.
    return report.verdict.exit_status if report.verdict is Verdict.COULD_NOT_CHECK else 0


def _inputs(given: Mapping[str, str]) -> _WorkflowInputs:
    try:
        return _WorkflowInputs.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise NoReport(f"the workflow's input `{problem['loc'][0]}` is wrong: {problem['msg']}") from None


def _check(inputs: _WorkflowInputs, root: Path, folder: Path, env: Mapping[str, str]) -> Report:
    deadline = time.monotonic() + inputs.timeout * 60 * _TIMEOUT_SHARE
    if (actual := checked_out(root)) != inputs.head:
        raise NoReport(f"the runner checked out {actual}, not the approved commit")
    policy = parse_policy(inputs.config.encode(errors="replace"), "the workflow's input `config`")
    is_whole = inputs.base == inputs.head and inputs.also == EVERYTHING
    options = [*(EVERYTHING if is_whole else ["--base", inputs.base]), *["--gpu"] * (inputs.lane == "gpu")]
    if inputs.revision < 2 and policy.runner.needs_workflow_support:
        raise NoReport(
            "the workflow is too old for `container`, `submodules` and `lfs`. "
            "Renew it with `ranksweep init --force workflow`"
        )
    needed = Environment(root, folder / "env", policy, inputs.lane == "gpu", env, deadline - time.monotonic())
    if python := needed.build() if policy.setup else needed.python():
        options += ["--python", str(python)]
    # Leave time for more than one step's budget. A spent budget reports what was cut, and a timeout cannot.
    budget = max(1.0, min(policy.budget, (deadline - time.monotonic()) / 2))
    (folder / "config").write_text(policy.model_copy(update={"budget": budget}).as_text(), encoding="utf-8")
    options += ["--config", str(folder / "config"), f"--suites-within={(deadline - time.monotonic()) * 0.9}"]
    options += [f"--also=./{test}" if test.startswith("@") else f"--also={test}" for test in inputs.also]
    missing = list(absent_files(root, inputs.base, policy))
    report = with_missing(run_check(options, env, deadline - time.monotonic()), missing, policy.fail_on_gaps)
    return report.model_copy(update={"head": inputs.head})


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
