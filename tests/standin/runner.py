"""A stand-in for a GitHub Actions runner. It runs `run:` steps with bash, and emulates only `uses:` steps.

run = run_workflow(workflow_text(), inputs, remote, folder, env={"RANKSWEEP_SIMULATED_GPUS": "8"})
run.conclusion, run.artifacts["ranksweep-report"]["report.json"]

For the input `version`, `local_requirement(folder)` gives a wheel that installs with no network.
"""

import json
import os
import re
import site
import subprocess
import sys
import zipfile
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import yaml

import bot

_EXPRESSION = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
# What GitHub runs for `shell: bash`.
_BASH = ["bash", "--noprofile", "--norc", "-eo", "pipefail"]


@dataclass
class Run:
    conclusion: str = "success"
    title: str = ""
    # The values of `runs-on` and `container`, and the options of the last checkout.
    labels: object = None
    container: object = None
    checkout: dict[str, str] = field(default_factory=dict)
    # By artifact, then by file.
    artifacts: dict[str, dict[str, bytes]] = field(default_factory=dict)
    log: str = ""
    summary: str = ""
    # Of a composite action: its outputs, and the exit status of its last step.
    outputs: dict[str, str] = field(default_factory=dict)
    status: int = 0


def local_requirement(folder):
    """A wheel whose one file leads to this source tree and to the libraries that are installed here."""
    paths = [str(Path(bot.__file__).parents[1]), *site.getsitepackages()]
    paths += [entry for entry in sys.path if entry.endswith("site-packages")]
    info = "ranksweep-0.dist-info"
    files = {
        "ranksweep.pth": "\n".join(dict.fromkeys(paths)),
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: ranksweep\nVersion: 0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    wheel = Path(folder, "ranksweep-0-py3-none-any.whl")
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return wheel.as_uri()


def hand_to_another_user(folder):
    """As in a container. Only root can arrange that, so for others git is told to pretend."""
    if os.geteuid():
        return {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}
    subprocess.run(["chown", "-R", "1001", folder], check=True)
    return {}


def run_workflow(text, inputs, remote, folder, env=None):
    """Runs a dispatch of a workflow with one job. `remote` is what git fetches from; `folder` is scratch."""
    workflow = yaml.load(text, yaml.BaseLoader)
    (job,) = workflow["jobs"].values()
    runner = _Runner(Path(folder), Path(folder, "workspace"), env, remote)
    runner.take(workflow["on"]["workflow_dispatch"]["inputs"], inputs)
    runner.run.title = runner.expand(workflow["run-name"])
    runner.run.labels = runner.evaluate(_EXPRESSION.fullmatch(job["runs-on"])[1])
    runner.run.container = runner.evaluate(_EXPRESSION.fullmatch(job.get("container", "${{ '' }}"))[1])
    runner.steps(job["steps"])
    return runner.run


def run_action(path, inputs, workspace, folder, env=None, context=None):
    """Runs the composite action in the folder `path`. `context` holds values such as `github.sha`."""
    action = yaml.load(Path(path, "action.yml").read_text(), yaml.BaseLoader)
    runner = _Runner(Path(folder), Path(workspace), {"GITHUB_ACTION_PATH": str(path), **(env or {})})
    runner.context.update(context or {})
    runner.take(action["inputs"], inputs)
    runner.steps(action["runs"]["steps"])
    runner.run.outputs = {name: runner.expand(each["value"]) for name, each in action["outputs"].items()}
    return runner.run


def _as_text(value):
    return json.dumps(value) if isinstance(value, bool) else str(value)


class _Runner:
    def __init__(self, folder, workspace, env, remote=None):
        self.run, self.folder, self.workspace, self.remote = Run(), folder, workspace, remote
        temp = folder / "temp"
        temp.mkdir(parents=True)
        workspace.mkdir(exist_ok=True)
        self.context = {"runner.temp": str(temp)}
        self.env = {
            **os.environ,
            # The runner's active Python is the one that runs us.
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "VIRTUAL_ENV": sys.prefix,
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "GITHUB_ACTIONS": "true",
            "GITHUB_WORKSPACE": str(workspace),
            "RUNNER_TEMP": str(temp),
            **(env or {}),
        }

    def take(self, declared, inputs):
        assert inputs.keys() <= declared.keys(), f"undeclared inputs: {inputs.keys() - declared.keys()}"
        for name, each in declared.items():
            assert name in inputs or each.get("required") != "true", f"the input {name} is required"
            self.context[f"inputs.{name}"] = inputs.get(name) or self.expand(each.get("default", ""))

    def evaluate(self, expression):
        if "||" in expression:
            return next(filter(None, (self.evaluate(part.strip()) for part in expression.split("||"))), "")
        if "&&" in expression:
            condition, value = map(str.strip, expression.split("&&"))
            return self.evaluate(condition) and self.evaluate(value)
        if expression.startswith("'"):
            return expression.strip("'")
        if call := re.fullmatch(r"fromJSON\((.*)\)((?:\.\w+)*)", expression):
            keys = call[2].split(".")[1:]
            return reduce(lambda value, key: (value or {}).get(key), keys, json.loads(self.evaluate(call[1])))
        if expression.startswith(("github.event.", "steps.")):
            return self.context.get(expression, "")
        return self.context[expression]

    def expand(self, text):
        return _EXPRESSION.sub(lambda match: _as_text(self.evaluate(match[1])), text)

    def steps(self, steps):
        for number, step in enumerate(steps):
            healthy = self.run.conclusion == "success"
            outcome = "skipped"
            if {"success()": healthy, "always()": True}[step.get("if", "success()")]:
                self.run.log += f"== {step['name']}\n"
                outcome = "success" if self.step(number, step) else "failure"
            self.context[f"steps.{step.get('id')}.outcome"] = outcome
            if outcome == "failure":
                self.run.conclusion = "failure"

    def step(self, number, step):
        if "uses" in step:
            emulated = {"actions/checkout": self.checkout, "actions/upload-artifact": self.upload}
            options = {name: self.expand(value) for name, value in step["with"].items()}
            return emulated[step["uses"].partition("@")[0]](options)
        script, output, summary = (self.folder / f"{number}.{name}" for name in ("sh", "output", "summary"))
        script.write_text(self.expand(step["run"]))
        output.touch()
        summary.touch()
        env = {name: self.expand(value) for name, value in step.get("env", {}).items()}
        env |= {"GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(summary)}
        passed = self.call([*_BASH, script], self.expand(step.get("working-directory", "")), env)
        self.run.summary += summary.read_text()
        for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            self.context[f"steps.{step['id']}.outputs.{name}"] = value
        return passed

    def call(self, command, cwd="", env=None):
        done = subprocess.run(
            command,
            cwd=self.workspace / cwd,
            env=self.env | (env or {}),
            input=b"",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.run.log += done.stdout.decode(errors="replace")
        self.run.status = done.returncode
        return not done.returncode

    def checkout(self, options):
        """Fetches the commit, which may be on no branch. With `fetch-depth: 0`, every branch too. No LFS."""
        self.run.checkout, depth = options, options.get("fetch-depth", "1")
        wanted = ["+refs/heads/*:refs/remotes/origin/*"] if depth == "0" else [f"--depth={depth}"]
        commands = [
            ["init", "-q"],
            ["fetch", "-q", "--no-recurse-submodules", Path(self.remote).as_uri(), *wanted, options["ref"]],
            ["checkout", "-q", "--force", "--detach", options["ref"]],
        ]
        if options.get("submodules") == "recursive":
            commands.append(
                ["-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive"]
            )
        # The action declares the folder safe for itself alone.
        (settings := self.folder / "checkout-config").write_text("[safe]\ndirectory = *")
        done = all(self.call(["git", *each], env={"GIT_CONFIG_GLOBAL": str(settings)}) for each in commands)
        if self.run.container:
            self.env |= hand_to_another_user(self.workspace)
        return done

    def upload(self, options):
        file = self.workspace / options["path"]
        if file.is_file():
            self.run.artifacts[options["name"]] = {file.name: file.read_bytes()}
        return file.is_file()
