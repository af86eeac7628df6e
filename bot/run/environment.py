"""The environment variables of a probe process."""

import os
from collections.abc import Mapping
from pathlib import Path

from bot.probe.jax_devices import COUNT_FLAG

# The caller's own pins would pass for the project's; git's variables would lead out of the scratch copy.
_DROPPED = (
    "JAX_PLATFORMS",
    "JAX_PLATFORM_NAME",
    "JAX_NUM_CPU_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_WORK_TREE",
    "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_WORKER",
    "RANKSWEEP_JOB",
    "RANKSWEEP_PREFIX",
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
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
    # There is a process for each core already, and PyTorch's threads would spin for them.
    env = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", **caller, **configured}
    for name in _DROPPED:
        env.pop(name, None)
    if flags := COUNT_FLAG.sub("", env.pop("XLA_FLAGS", "")).strip():
        env["XLA_FLAGS"] = flags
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
        # Some sizes can only be read from JAX's own frames.
        "JAX_TRACEBACK_FILTERING": "off",
    }


def _entries(env: Mapping[str, str]) -> list[str]:
    return [entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
