"""The composite action's main step: runs the check, and writes annotations, a summary and outputs."""

import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bot.actions.absent_files import absent_files
from bot.actions.check import NoReport, run_check
from bot.actions.checkout import accept_any_owner, base_to_compare, lacks_base
from bot.actions.environment import Environment, NotBuilt
from bot.analysis.git import is_shallow
from bot.diagnose.missing_files import GapWhen, with_missing
from bot.model import Report, UsageError
from bot.policy import Policy, config_path, parse_policy
from bot.render import FORMATS
from bot.render.annotations import annotations, inert
from bot.render.markdown import markdown
from bot.render.report_files import merge_files

# GitHub takes 1 MiB for a step.
MAX_SUMMARY_BYTES = 1_000_000
BUILD_SECONDS = 3600


def main(env: Mapping[str, str]) -> int:
    # A new folder each time, as a job may use the action twice.
    folder = Path(tempfile.mkdtemp(dir=env["RUNNER_TEMP"]))
    try:
        os.environ |= (variables := accept_any_owner(folder, env))
        env = {**env, **variables}
        reports = env.get("INPUT_MERGE", "").strip()
        report = merge_files([Path(reports)]) if reports else _check(env, Path.cwd(), folder)
    except (NoReport, NotBuilt, UsageError) as error:
        what = error.what if isinstance(error, NotBuilt) else "the change"
        report = Report.could_not_check(what, str(error))
    file = folder / "report.json"
    file.write_text(FORMATS["json"](report), encoding="utf-8")
    print(inert(FORMATS["text"](report)))
    # The job that merges marks the lines, once.
    print("" if report.shard else annotations(report))
    _append(env["GITHUB_STEP_SUMMARY"], markdown(report, MAX_SUMMARY_BYTES))
    _append(env["GITHUB_OUTPUT"], f"verdict={report.verdict}\nreport={file}")
    return report.verdict.exit_status


def _check(env: Mapping[str, str], root: Path, folder: Path) -> Report:
    config = root / config_path(root)
    policy = parse_policy(config.read_bytes() if config.is_file() else b"", config_path(root))
    report = run_check(_options(env, root, folder, policy), env)
    missing = list(absent_files(root, report.base or "HEAD", policy, "for actions/checkout"))
    if report.shard and not report.tests:
        # Its gap for the other shards does not mean that tests were due.
        missing = [each for each in missing if each.gap_when is GapWhen.ALWAYS]
    return with_missing(report, missing, policy.fail_on_gaps and not report.shard)


def _options(env: Mapping[str, str], root: Path, folder: Path, policy: Policy) -> list[str]:
    given = {
        name: env.get(f"INPUT_{name.upper()}", "").strip() for name in ("base", "counts", "python", "shard")
    }
    paths = list(filter(None, map(str.strip, env["INPUT_PATHS"].split("\n"))))
    gpu = env["INPUT_GPU"].strip().lower() or "false"
    if gpu not in ("true", "false"):
        raise NoReport(f"the input `gpu` is {gpu!r}; expected true or false")
    # The first push of a branch has no commit before it.
    if given["base"].strip("0"):
        given["base"] = base_to_compare(
            root, given["base"], env.get("PULL_BASE", ""), env.get("PULL_HEAD", "")
        )
    elif is_shallow(root) and not paths:
        # Without history a branch is its own base, and an empty change would pass.
        raise lacks_base()
    else:
        given["base"] = ""
    environment = Environment(root, folder / "env", policy, gpu == "true", env, BUILD_SECONDS)
    given["python"] = given["python"] or str(environment.python() or "")
    options = [f"--{name}={value}" for name, value in given.items() if value]
    return [*options, *(["--gpu"] if gpu == "true" else []), *(["--", *paths] if paths else [])]


def _append(path: str, text: str) -> None:
    with open(path, "a", encoding="utf-8") as file:
        print(text, file=file)


if __name__ == "__main__":
    sys.exit(main(os.environ))
