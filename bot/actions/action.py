"""The composite action's main step: runs the check, and writes annotations, a summary and outputs."""

import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bot.actions.check import NoReport, run_check
from bot.analysis.git import commit, git_line
from bot.model import Report
from bot.render import FORMATS
from bot.render.annotations import annotations, inert


def main(env: Mapping[str, str]) -> int:
    try:
        report = run_check(_options(env, Path.cwd()), env)
    except NoReport as error:
        report = Report.could_not_check("the change", str(error))
    # A new folder each time, as a job may use the action twice.
    file = Path(tempfile.mkdtemp(dir=env["RUNNER_TEMP"]), "report.json")
    file.write_text(FORMATS["json"](report), encoding="utf-8")
    print(inert(FORMATS["text"](report)))
    print(annotations(report))
    _append(env["GITHUB_STEP_SUMMARY"], FORMATS["markdown"](report))
    _append(env["GITHUB_OUTPUT"], f"verdict={report.verdict}\nreport={file}")
    return report.verdict.exit_status


def _options(env: Mapping[str, str], root: Path) -> list[str]:
    given = {name: env[f"INPUT_{name.upper()}"].strip() for name in ("base", "counts", "python")}
    paths = list(filter(None, map(str.strip, env["INPUT_PATHS"].split("\n"))))
    # The first push of a branch has no commit before it.
    if not given["base"].strip("0"):
        given["base"] = ""
    # Without history a branch is its own base, and an empty change would pass.
    shallow = git_line(root, "rev-parse", "--is-shallow-repository") == "true"
    if shallow and not (commit(root, given["base"]) if given["base"] else paths):
        raise NoReport("the checkout lacks the base commit; give actions/checkout `fetch-depth: 0`")
    gpu = env["INPUT_GPU"].strip().lower() or "false"
    if gpu not in ("true", "false"):
        raise NoReport(f"the input `gpu` is {gpu!r}; expected true or false")
    options = [f"--{name}={value}" for name, value in given.items() if value]
    return [*options, *(["--gpu"] if gpu == "true" else []), *(["--", *paths] if paths else [])]


def _append(path: str, text: str) -> None:
    with open(path, "a", encoding="utf-8") as file:
        print(text, file=file)


if __name__ == "__main__":
    sys.exit(main(os.environ))
