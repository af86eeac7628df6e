"""Gives a runner the project's environment: by the config's `setup`, as the runner has it, or built anew."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from bot.actions.checkout import checked_out
from bot.analysis.codebase import Codebase
from bot.analysis.requirements import is_dependency_file
from bot.policy import Policy
from bot.probe.frameworks import FRAMEWORKS
from bot.render.annotations import inert
from bot.run.default_python import default_python
from bot.run.shell import run_command, shell
from bot.sandbox.environment import build
from bot.sandbox.environment.dependencies import parse_toml
from bot.sandbox.environment.gpu import is_gpu_only, normal_name

_LIST_INSTALLED = """
import importlib.metadata, pkgutil
print(*(each.metadata["Name"] for each in importlib.metadata.distributions()))
print(*(each.name for each in pkgutil.iter_modules()))
"""
# A requirement by name, with no marker that may leave it out.
_REQUIREMENT = re.compile(r"^\s*([A-Za-z0-9][\w.-]*)\s*([\[<>=!~@#(][^;]*)?$")


class NotBuilt(Exception):
    """The message says why."""

    what = "the project's environment"


@dataclass(frozen=True)
class Environment:
    root: Path
    # Where to build it.
    folder: Path
    policy: Policy
    on_gpus: bool
    env: Mapping[str, str]
    seconds: float

    def python(self) -> Path | None:
        """Builds an environment if the runner's own Python will not do, and gives it or its interpreter."""
        codebase = Codebase(self.root)
        frameworks, required = _frameworks(codebase), _required(codebase, self.policy.gpu_packages)
        installed = self._installed()
        if "pytest" not in installed or (frameworks and not frameworks & installed):
            return self.build()
        # Builds for a runner's GPUs, and an image's, may be on no index.
        if required <= installed or self.on_gpus or self.policy.runner.container:
            return None
        # Without what is missing some tests may still run, and the others say what they lack.
        with suppress(NotBuilt):
            return self.build()
        return None

    def build(self) -> Path:
        return self._set_up(self.policy.setup) if self.policy.setup else self._install_declared()

    def _installed(self) -> set[str]:
        asked = [str(default_python(self.root, self.env)), "-c", _LIST_INSTALLED]
        done = subprocess.run(asked, cwd=self.folder.parent, env=self.env, capture_output=True, text=True)
        return set(map(normal_name, done.stdout.split()))

    def _set_up(self, setup: str) -> Path:
        # Last on the PATH, ranksweep's own folder supplies uv to a runner that has none.
        path = [str(self.folder / "bin"), self.env.get("PATH", os.defpath), os.path.dirname(sys.executable)]
        # A cache on a runner's disk would carry one pull request's files into the next job.
        uncached = {"PIP_NO_CACHE_DIR": "1", "UV_CACHE_DIR": f"{self.folder}-cache"}
        active = {**uncached, "VIRTUAL_ENV": str(self.folder), "PATH": os.pathsep.join(path)}
        # An image is chosen for what it has installed.
        option = "--system-site-packages" if self.policy.runner.container else ""
        self._run("`setup`", shell(f'python3 -I -m venv {option} "$VIRTUAL_ENV"; hash -r\n{setup}'), active)
        # uv and Poetry may prefer to make one of their own.
        return self.root / ".venv" if (self.root / ".venv/bin/python").exists() else self.folder

    def _install_declared(self) -> Path:
        paths = Codebase(self.root).paths
        spec = build.BuildSpec(
            commit=checked_out(self.root),
            setup=None,
            gpu_packages=self.policy.gpu_packages,
            submodules=tuple(path for path in sorted(paths) if (self.root / path / ".git").exists()),
            for_gpus=self.on_gpus,
        )
        command = [sys.executable, "-I", "-m", build.__name__, find_uv_bin(), spec.model_dump_json()]
        places = {build.CHECKOUT_VARIABLE: str(self.root), build.FOLDER_VARIABLE: str(self.folder)}
        self._run("installing what the project declares, as the config has no `setup`,", command, places)
        return self.folder / build.PYTHON.relative_to(build.ENVIRONMENT)

    def _run(self, name: str, command: Sequence[str], variables: Mapping[str, str]) -> None:
        ended = run_command(command, self.root, {**self.env, **variables}, self.seconds)
        print(inert(ended.log), file=sys.stderr)
        if ended.status is None:
            cause = "wrote too much output" if ended.flooded else "did not end within the job's timeout"
            raise NotBuilt(f"{name} {cause}: {ended.last_words}")
        if ended.status:
            raise NotBuilt(f"{name} ended with status {ended.status}: {ended.last_words}")


def _frameworks(codebase: Codebase) -> set[str]:
    """The frameworks that any of the project's dependency files name."""
    texts = [codebase.read_or_empty(path) for path in codebase.paths if is_dependency_file(path)]
    return {name for name in FRAMEWORKS for text in texts if re.search(rf"(?i)\b{name}\b".encode(), text)}


def _required(codebase: Codebase, gpu_packages: Sequence[str]) -> set[str]:
    """What the project cannot be without, by the root's pyproject.toml and requirements.txt."""
    lines = codebase.read_or_empty("requirements.txt").decode("utf-8-sig", "replace").splitlines()
    # The build says what is wrong with such a file.
    with suppress(ValueError, AttributeError, TypeError):
        project = parse_toml(codebase.read_or_empty("pyproject.toml")).get("project", {})
        lines += map(str, project.get("dependencies", ()))
    names = (match[1] for line in lines if (match := _REQUIREMENT.match(line)))
    return {normal_name(name) for name in names if not is_gpu_only(name, gpu_packages)}
