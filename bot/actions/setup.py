"""Builds the project's environment with the config's `setup` command."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from bot.render.annotations import inert
from bot.run.shell import run_command, shell


class SetupFailed(Exception):
    """The message says why."""


def build_environment(setup: str, root: Path, folder: Path, env: Mapping[str, str], seconds: float) -> Path:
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
        raise SetupFailed(f"`setup` {cause}: {ended.last_words}")
    if ended.status:
        raise SetupFailed(f"`setup` ended with status {ended.status}: {ended.last_words}")
    # uv and Poetry may prefer to make one of their own.
    return root / ".venv" if (root / ".venv/bin/python").exists() else folder
