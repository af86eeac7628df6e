"""The environment variables of a probe process."""

import os
from collections.abc import Mapping
from pathlib import Path

from bot.probe.frameworks import FRAMEWORKS

# Git's variables would lead out of the scratch copy. The others would pass for those of the test's own run.
_DROPPED = (
    *("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER"),
    *("RANKSWEEP_JOB", "RANKSWEEP_PREFIX", "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
)


def probe_environment(
    caller: Mapping[str, str],
    configured: Mapping[str, str],
    python: Path,
    root: Path,
    project: str,
    tmp: Path,
) -> dict[str, str]:
    # A fixed hash seed keeps test ids and the order of sets the same at every count.
    # There is a process for each core already, and OpenMP's threads would spin for them.
    env = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", **caller, **configured}
    for name in _DROPPED:
        env.pop(name, None)
    for framework in FRAMEWORKS.values():
        framework.prepare_environment(env)
    source = root / project / "src"
    path = [
        *(str(root / entry) for entry in _entries(configured)),
        # Ahead of any installed copy of the project, which is not the code under review.
        *([str(source)] if source.is_dir() and not (source / "__init__.py").exists() else []),
        *map(os.path.abspath, _entries(caller)),
    ]
    return env | {
        "PYTHONPATH": os.pathsep.join(path),
        "PATH": os.pathsep.join([str(python.parent), env.get("PATH", os.defpath)]),
        "PWD": str(root / project),
        "TMPDIR": str(tmp),
    }


def _entries(env: Mapping[str, str]) -> list[str]:
    return [entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
